import gc
import itertools
import json
import os
import runpy
import signal
import tempfile

import pytest
from hypothesis import settings

from hotpool_core.settings import parse
from hotpool_gateway.storage.database import Database
from tests.support import programs
from tests.support.globus_auth import GlobusAuth
from tests.support.globus_compute import GlobusCompute
from tests.support.lab import ROOT, Lab
from tests.support.servers import DATABASES, postgres
from tests.support.slurm import slurm_cluster

runpy.run_path(str(ROOT / "tests" / "support" / "site" / "sitecustomize.py"))
os.environ["no_proxy"] = "127.0.0.1,localhost"
# Until a test points them at a stand-in, Globus's clients find nothing there.
for service in ("AUTH", "GROUPS", "COMPUTE", "TRANSFER"):
    os.environ[f"GLOBUS_SDK_SERVICE_URL_{service}"] = "http://127.0.0.1:1"
# A shell's background jobs ignore Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

Lab.forks = True
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SLOW_FIXTURES = {"browser", "compute", "other_slurm", "postgresql", "slurm"}
# Each list runs in one worker, file after file. All the real engines at once would not fit in 24 GB of memory.
ENGINE_FILES = [
    ["test_vllm_agents.py", "test_vllm_resuming.py", "test_vllm_models.py"],
    ["test_vllm.py", "test_vllm_in_slurm.py", "test_transformers.py"],
]
EXTENDED_FILES = {
    f"test_{name}.py"
    for name in (
        *("vllm_agents", "vllm_resuming", "vllm_in_slurm", "vllm_models", "transformers"),
        *("looks", "faults", "fuzzed_api", "every_cut", "backup", "file_tasks_on_sites", "installed"),
        *("site_install", "torch_install", "file_tasks", "long_drains", "usage_days", "node_variables"),
        *("sessions", "examples", "site_services", "local_replicas", "long_requests", "watchdog", "site_limits"),
    )
}
# These start first, so that no worker is left alone with one at the end.
LONGEST_FILES = [
    *itertools.chain(*ENGINE_FILES),
    *("test_lifecycle.py", "test_pools_on_clusters.py", "test_hot_on_slurm.py", "test_federation.py", "test_faults.py"),
    *("test_fuzzed_api.py", "test_relay.py", "test_installed.py", "test_every_cut.py", "test_backup.py"),
    *(
        "test_file_tasks_on_sites.py",
        "test_crashes.py",
        "test_local_pool.py",
        "test_agent_answers.py",
        "test_gateway_agents.py",
        "test_batches.py",
    ),
    *("test_resuming.py", "test_scaling.py"),
]


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(items):
    groups = {name: files[0] for files in ENGINE_FILES for name in files}
    for item in items:
        if SLOW_FIXTURES.intersection(item.fixturenames) or item.get_closest_marker("engine"):
            item.add_marker("slow")
        if item.path.name in EXTENDED_FILES:
            item.add_marker("extended")
        item.add_marker(pytest.mark.xdist_group(groups.get(item.path.name, item.path.name)))
    rank = {name: place for place, name in enumerate(LONGEST_FILES)}
    items.sort(key=lambda item: rank.get(item.path.name, len(rank)))


def pytest_collection_finish(session):
    if not any(item.get_closest_marker("slow") for item in session.items):
        folder = tempfile.TemporaryDirectory()
        session.config.add_cleanup(folder.cleanup)
        programs.hide_all_but_the_basics(folder.name)
    gc.freeze()  # or each full collection would walk all that was imported


@pytest.hookimpl(tryfirst=True)  # before its fixtures are made
def pytest_runtest_setup(item):
    programs.quick_test = None if item.get_closest_marker("slow") else item.name


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="session")
def session_lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("servers")) as lab:
        yield lab


@pytest.fixture(scope="module")
def globus():
    with GlobusAuth() as stand_in:
        yield stand_in


@pytest.fixture(scope="session")
def postgresql(session_lab):
    """For tests that take `another_database()` from it. One that stops a server starts its own."""
    with postgres(session_lab) as server:
        yield server


@pytest.fixture(params=DATABASES)
def on_each_database(request):
    """The settings that name an empty database of each kind."""
    return {} if request.param == "sqlite" else {"database": request.getfixturevalue("postgresql").another_database()}


@pytest.fixture
async def database(on_each_database, tmp_path):
    async with Database.open(parse(json.dumps({"models": {}} | on_each_database), folder=tmp_path)) as opened:
        yield opened


@pytest.fixture(scope="session")
def _running_slurm(session_lab):
    with slurm_cluster(session_lab) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def _other_running_slurm(session_lab):
    with slurm_cluster(session_lab) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def _running_compute(session_lab):
    with GlobusAuth() as auth, GlobusCompute(auth, session_lab) as stand_in:
        yield stand_in


@pytest.fixture
def slurm(_running_slurm):
    _running_slurm.reset()
    return _running_slurm


@pytest.fixture
def other_slurm(_other_running_slurm):
    _other_running_slurm.reset()
    return _other_running_slurm


@pytest.fixture
def compute(_running_compute):
    _running_compute.reset()
    return _running_compute
