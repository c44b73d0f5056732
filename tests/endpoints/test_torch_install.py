"""PyTorch's CPU build is fetched by the real uv when pip's index lacks it, as the usual index does."""

import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest
import uv

from hotpool_core.errors import HotpoolError
from hotpool_endpoints.engines.install import TORCH_VERSION, Venv, install_cpu_torch
from tests.support.package_index import PackageIndex, write_wheel

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere, the usual build is the CPU build")
PIPS, PYTORCHS = "/mirror", "/whl/cpu"


@pytest.fixture
def index(tmp_path, monkeypatch):
    """pip is set up for a site's mirror, and another virtual environment is active."""
    program = {f"uv/{path.name}": path.read_bytes() for path in Path(uv.__file__).parent.glob("*.py")}
    program[f"uv-{version('uv')}.data/scripts/uv"] = f'#!/bin/sh\nexec {uv.find_uv_bin()} "$@"\n'
    mirror = [
        write_wheel(tmp_path, "uv", version("uv"), files=program),
        write_wheel(tmp_path, "torch", TORCH_VERSION, "cuda"),
        write_wheel(tmp_path, "sympy", "1.0"),
    ]
    wheels = {PIPS: mirror, PYTORCHS: [write_wheel(tmp_path, "torch", f"{TORCH_VERSION}+cpu", "sympy")]}
    with PackageIndex(wheels) as index:
        index.authority.cert_pem.write_to_path(tmp_path / "ca.pem")
        for name in [*os.environ]:
            if name.upper().startswith(("PIP_", "UV_", "XDG_", "SSL_")) or name.upper().endswith("_PROXY"):
                monkeypatch.delenv(name)
        settings = {"PIP_CONFIG_FILE": os.devnull, "PIP_INDEX_URL": index.url + PIPS, "HTTPS_PROXY": index.url}
        settings |= {"SSL_CERT_FILE": tmp_path / "ca.pem", "HOME": tmp_path / "home", "VIRTUAL_ENV": tmp_path / "other"}
        for name, value in settings.items():
            monkeypatch.setenv(name, str(value))
        subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path / "other"], check=True)
        yield index


@pytest.mark.slow
def test_the_cpu_build_comes_from_pytorch_and_what_it_needs_from_pips_index(index, tmp_path):
    environment = Venv(tmp_path / "engine", (said := []).append)
    environment.create()
    cpu_build = index.wheels.pop(PYTORCHS)
    with pytest.raises(HotpoolError, match="PIP_FIND_LINKS"):
        install_cpu_torch(environment)

    index.wheels[PYTORCHS] = cpu_build
    said.clear()
    install_cpu_torch(environment)
    assert not [line for line in said if "ERROR" in line]
    assert list(environment.folder.rglob("torch.*.pyc")), "a job may be unable to write these, and would start slowly"
    assert not list((tmp_path / "home").rglob("torch*")), "a second copy would take 750 MB of a home folder's quota"
    environment.python("import it", "-c", "import sympy, torch; print(torch.__version__)")
    assert said[-1] == f"{TORCH_VERSION}+cpu"


@pytest.mark.slow
def test_with_a_folder_of_wheels_pips_own_folders_are_left_out(tmp_path, monkeypatch):
    for name, number in (("the wheels", "1.0"), ("variable", "2.0"), ("file", "3.0")):
        (tmp_path / name).mkdir()
        write_wheel(tmp_path / name, "sympy", number)
    (tmp_path / "pip.conf").write_text(f"[install]\nfind-links = {tmp_path / 'file'}")
    monkeypatch.setenv("PIP_CONFIG_FILE", str(tmp_path / "pip.conf"))
    monkeypatch.setenv("PIP_FIND_LINKS", str(tmp_path / "variable"))
    environment = Venv(tmp_path / "engine", (said := []).append, tmp_path / "the wheels")
    environment.create()
    environment.pip_install("sympy")
    assert said[-1] == "Successfully installed sympy-1.0"
