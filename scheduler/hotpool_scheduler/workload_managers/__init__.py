"""Slurm and PBS, as pure code: each builds commands and reads their output."""

from collections.abc import Mapping

from hotpool_scheduler.workload_managers.base import WorkloadManager
from hotpool_scheduler.workload_managers.pbs import Pbs
from hotpool_scheduler.workload_managers.slurm import Slurm

WORKLOAD_MANAGERS: Mapping[str, WorkloadManager] = {"slurm": Slurm(), "pbs": Pbs()}
