"""What `hotpool site install` and `deploy/` give a site, checked by the real Globus Compute endpoint."""

import subprocess
import sys

import pytest

from hotpool_core.settings import load
from hotpool_endpoints.site.install import ENDPOINT, configure_endpoint
from hotpool_gateway.process.checks.options import check_model
from tests.support.lab import ROOT
from tests.support.programs import require, require_engine
from tests.support.waiting import eventually

LOAD_ENDPOINT = """
import os, pathlib, pwd, sys, types
from globus_compute_endpoint.endpoint.config import utils
folder = pathlib.Path(sys.argv[1])
parent = utils.load_config_yaml((folder / "config.yaml").read_text())
path = folder / "user_config_template.yaml.j2"
user = pwd.getpwuid(os.getuid())
identity = types.SimpleNamespace(local_user_record=user, matched_identity=None, globus_identity_candidates=[])
options = {"queue": "gpu", "account": "a"}
text = utils.render_config_user_template(parent, path.read_text(), path, identity, user_opts=options)
print(type(utils.load_config_yaml(text).engine).__name__)
"""


@pytest.mark.parametrize("site", ["slurm", "pbs"])
def test_the_example_settings_are_valid(site):
    settings = load(ROOT / "deploy" / f"{site}-site" / "hotpool.yaml", {"GLOBUS_COMPUTE_CLIENT_SECRET": "s"})
    assert {cluster.scheduler for cluster in settings.clusters.values()} == {site, "endpoint"}
    assert all(cluster.proxy for cluster in settings.clusters.values())


@pytest.mark.parametrize("centre", ["alcf-sophia", "ncsa-delta"])
def test_the_centres_settings_pass_the_checks_that_need_no_cluster(centre):
    settings = load(ROOT / "deploy" / "centres" / f"{centre}.yaml", {"GLOBUS_COMPUTE_CLIENT_SECRET": "s"})
    assert [finding for model in settings.models for finding in check_model(settings, model)] == []


@pytest.mark.parametrize("site", ["slurm", "pbs", "login node"])
@pytest.mark.slow
def test_the_real_endpoint_accepts_each_configuration(site, lab):
    require_engine(ENDPOINT)
    folder = (
        configure_endpoint(lab.folder).parent / "hotpool"
        if site == "login node"
        else ROOT / "deploy" / f"{site}-site" / "endpoint"
    )
    loaded = subprocess.run(
        [ENDPOINT.folder / "bin" / "python", "-c", LOAD_ENDPOINT, folder],
        env=lab.env,
        cwd=lab.folder,
        capture_output=True,
        text=True,
    )
    assert loaded.stdout.strip() == ("ThreadPoolEngine" if site == "login node" else "GlobusComputeEngine"), (
        loaded.stderr
    )


@pytest.mark.slow
def test_the_keeper_starts_one_endpoint_with_its_credentials(lab):
    require("flock")
    keeper = configure_endpoint(lab.folder)
    assert "fill in" in subprocess.run([keeper], capture_output=True, text=True).stderr
    (keeper.parent / "credentials").write_text("GLOBUS_COMPUTE_CLIENT_ID=i\nGLOBUS_COMPUTE_CLIENT_SECRET=s\n")
    configure_endpoint(lab.folder)
    program = lab.folder / "envs" / "endpoint" / "bin" / "globus-compute-endpoint"
    program.parent.mkdir(parents=True)
    program.write_text("#!/bin/sh\necho Wrong secret; exit 1\n")
    program.chmod(0o755)
    failed = subprocess.run([keeper], env=lab.env, capture_output=True, text=True)
    assert (failed.returncode, failed.stderr.splitlines()[-1]) == (1, "Wrong secret")
    program.write_text('#!/bin/sh\necho "$* $GLOBUS_COMPUTE_CLIENT_SECRET"; exec sleep 600\n')
    for _ in range(2):
        subprocess.run([keeper], env=lab.env, check=True)
    eventually(lambda: sorted(process.name() for process in lab.processes()) == ["flock", "sleep"])
    assert (keeper.parent / "start.log").read_text() == "Wrong secret\nstart hotpool s\n"


@pytest.mark.slow
def test_a_node_environment_is_built_from_a_folder_of_wheels_alone(lab):
    wheels = lab.folder / "wheels"
    wheels.mkdir()
    install = ["site", "install", "--folder", "site", "--engine", "none", "--no-endpoint", "--wheels", wheels]
    assert "no wheel of Hotpool" in lab.hotpool(*install).stderr
    build = [sys.executable, "-m", "pip", "wheel", "-q", "--no-index", "--no-deps", "--no-build-isolation", ROOT]
    subprocess.run(build, cwd=wheels, check=True)
    # Its dependencies are not in the folder, so it must fail rather than go to an index.
    said = lab.hotpool(*install, timeout=240).stderr
    assert ("No matching distribution" in said, "A wheel may be missing" in said) == (True, True)
    assert lab.hotpool(*install, env={"PIP_NO_DEPS": "1"}).returncode == 0
    assert (lab.folder / "site" / "bin" / "hotpool").resolve(strict=True).parts[-3].startswith("node-")
