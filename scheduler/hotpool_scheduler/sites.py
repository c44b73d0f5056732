"""Makes each cluster's launcher from the settings."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from hotpool_core.secrets import digest
from hotpool_core.settings import Settings
from hotpool_scheduler.launcher import Launcher
from hotpool_scheduler.launchers.commands import CommandRunner, on_this_host
from hotpool_scheduler.launchers.local import LocalLauncher
from hotpool_scheduler.launchers.pbs import Pbs
from hotpool_scheduler.launchers.slurm import Slurm
from hotpool_scheduler.launchers.workload_manager import WorkloadManager, WorkloadManagerLauncher

if TYPE_CHECKING:
    from hotpool_scheduler.launchers.compute import GlobusCompute
    from hotpool_scheduler.launchers.compute_api import SharedState

WORKLOAD_MANAGERS: dict[str, WorkloadManager] = {"slurm": Slurm(), "pbs": Pbs()}


class Sites:
    control: "GlobusCompute"  # these two exist if a cluster uses Globus Compute
    relay: "GlobusCompute"

    def __init__(self, settings: Settings, shared: "SharedState", deployment: str) -> None:
        self._shared = shared
        self._deployment = deployment
        self._closers: list[Callable[[], None]] = []
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._settings = settings
        if not any(cluster.globus_compute for cluster in settings.clusters.values()):
            return
        # The Compute SDK takes a second to import, which other deployments are spared.
        from hotpool_scheduler.launchers.compute import GlobusCompute
        from hotpool_scheduler.launchers.compute_api import FULL_PACE, ComputeApi, Lane

        if not self._closers:
            assert settings.compute_client
            api = ComputeApi(settings.compute_client, self._shared)
            self.control = GlobusCompute(api, Lane("control", FULL_PACE))
            self.relay = GlobusCompute(api, Lane("relay", 2 * FULL_PACE))
            self._closers = [self.control.close, self.relay.close, api.close]
        # Half of the calls are kept for control, however busy the relay is.
        if any(cluster.transport == "relay" for cluster in settings.clusters.values()):
            self.control.lane = Lane("control", 2 * FULL_PACE)

    def launcher(self, name: str) -> Launcher:
        cluster = self._settings.clusters[name]
        if cluster.scheduler == "local":
            return LocalLauncher(self._settings.data_dir / "jobs" / name, cluster.env)
        if cluster.scheduler == "endpoint":
            from hotpool_scheduler.launchers.endpoint import EndpointLauncher

            return EndpointLauncher(cluster, self.control, self.runner(name))
        # Older PBS servers take 15 characters.
        job_name = f"hotpool{digest(f'{self._deployment} {name}')[:8]}"
        return WorkloadManagerLauncher(cluster, WORKLOAD_MANAGERS[cluster.scheduler], self.runner(name), job_name)

    def runner(self, name: str) -> CommandRunner:
        cluster = self._settings.clusters[name]
        if not cluster.globus_compute:
            return CommandRunner(cluster, on_this_host)
        return CommandRunner(
            cluster, partial(self.control.call, str(cluster.globus_compute), cluster.user_endpoint_config)
        )

    def close(self) -> None:
        for close in self._closers:
            close()
