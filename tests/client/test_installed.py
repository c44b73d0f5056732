"""Hotpool installed outside the checkout. Its dependencies are borrowed from this environment, to stay offline."""

import os
import subprocess
import sys
import sysconfig

import pytest

from tests.support.lab import ANSWER, ROOT
from tests.support.programs import missing, require
from tests.support.up import Up


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_hotpool_serves(lab, source):
    def run(*argv):
        return subprocess.run(argv, cwd=lab.folder, check=True, stdout=subprocess.PIPE, text=True).stdout

    if source == "wheel":
        run(sys.executable, "-m", "pip", "wheel", "-q", "--no-index", "--no-deps", "--no-build-isolation", ROOT)
        [package] = lab.folder.glob("hotpool-*.whl")
    else:
        require("git")
        package = f"git+file://{ROOT}" if (ROOT / ".git").exists() else missing("this is not a git checkout")
    venv = lab.folder / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    next(venv.glob("lib/*/site-packages")).joinpath("borrowed.pth").write_text(sysconfig.get_path("purelib"))
    python = venv / "bin" / "python"
    run(python, "-m", "pip", "install", "-q", "--no-index", "--no-deps", "--no-build-isolation", "-I", package)
    assert run(python, "-c", "import hotpool_gateway; print(hotpool_gateway.__file__)").startswith(str(venv))

    env = {"PATH": f"{lab.fake_vllm().parent}{os.pathsep}{os.environ['PATH']}"}
    assert Up(lab, command=[venv / "bin" / "hotpool"], env=env).paste_python() == ANSWER + "\n"
