import pytest

from tests.support.globus_compute import GlobusCompute
from tests.support.slurm import slurm_cluster


@pytest.fixture(scope="module")
def _running_slurm(module_lab):
    with slurm_cluster(module_lab) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def _running_compute(module_lab, globus):
    with GlobusCompute(globus, module_lab) as stand_in:
        yield stand_in


@pytest.fixture
def slurm(_running_slurm):
    _running_slurm.reset()
    return _running_slurm


@pytest.fixture
def compute(_running_compute):
    _running_compute.reset()
    return _running_compute
