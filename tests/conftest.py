import os
import runpy
import signal

import pytest
from hypothesis import settings

from tests.support.globus_auth import GlobusAuth
from tests.support.lab import ROOT, Lab

runpy.run_path(str(ROOT / "tests" / "support" / "site" / "sitecustomize.py"))
os.environ["no_proxy"] = "127.0.0.1,localhost"
# Until a test points them at a stand-in, Globus's clients find nothing there.
for service in ("AUTH", "GROUPS", "COMPUTE"):
    os.environ[f"GLOBUS_SDK_SERVICE_URL_{service}"] = "http://127.0.0.1:1"
# A shell's background jobs ignore Ctrl-C, and the commands that tests interrupt would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
Lab.forks = True
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """The long files first, so that no worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in ("engines", "production", "clusters", "scheduler"))


@pytest.fixture
def lab(tmp_path):
    with Lab(tmp_path) as lab:
        yield lab


@pytest.fixture(scope="module")
def module_lab(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        yield lab


@pytest.fixture(scope="module")
def globus():
    with GlobusAuth() as stand_in:
        yield stand_in
