"""The launcher for a Globus Compute endpoint that gets nodes itself: the node agent is one long task."""

from collections.abc import Mapping
from dataclasses import dataclass

from hotpool_core.settings import Cluster
from hotpool_endpoints.job_script import SCRIPT, job_files
from hotpool_endpoints.node.allocation import LOG
from hotpool_scheduler.launcher import TAIL, Job, JobOutput, JobRequest, LaunchError, Poll
from hotpool_scheduler.launchers.commands import Command, CommandRunner, results_of
from hotpool_scheduler.launchers.compute import GlobusCompute
from hotpool_scheduler.launchers.compute_api import Rejected

# The task's result is the only way back for the log: another task would have to queue for a node.
_RUN = f"bash -l {SCRIPT}; status=$?; tail -c {TAIL} {LOG}; exit $status"
_NEVER = 1e12


@dataclass
class EndpointLauncher:
    cluster: Cluster
    compute: GlobusCompute
    runner: CommandRunner

    async def submit(self, request: JobRequest) -> Job:
        if request.repeated:
            # Tasks cannot be listed. If the first one exists, it exits at its first dial, once its record has ended.
            raise LaunchError("The answer to its submission was lost.")
        files = job_files(request.join, request.options, self.cluster)
        command = Command(
            ["sh", "-c", _RUN],
            claim=request.name,
            files=files,
            timeout=None,
            expires_at=_NEVER,
            keep_environment=True,
        )
        try:
            task = await self.compute.start(
                self._endpoint, self.runner.task(command), request.options.user_endpoint_config
            )
        except Rejected as refusal:
            raise LaunchError(str(refusal)) from None
        return Job(task, request.name, running=False)

    async def poll(self, known: Mapping[str, str]) -> Poll:
        await self.compute.require_online(self._endpoint)
        tasks = await self.compute.tasks(list(known.values()))
        return Poll(
            {
                name: Job(task, name, running=state == "running", reason=state)
                for name, task in known.items()
                if not tasks[task].ended and (state := tasks[task].status)
            }
        )

    async def cancel(self, job: Job) -> None:
        """A task cannot be cancelled. Its node exits when the gateway disowns it."""

    async def output(self, name: str, job_id: str | None, replica: str | None = None, size: int = TAIL) -> JobOutput:
        if replica or not job_id or not (task := (await self.compute.tasks([job_id]))[job_id]).ended:
            return JobOutput()
        if task.result is None:
            return JobOutput(f"Globus Compute says: {task.failure}")
        [result] = results_of(self.compute.unpack(task.result))
        return JobOutput(f"It exited with status {result.status}.", (result.out + result.err).strip())

    @property
    def _endpoint(self) -> str:
        return str(self.cluster.globus_compute)
