"""What a cluster offers to our account: for `hotpool init` to choose from, and for `hotpool check` to compare with."""

from hotpool_scheduler.launchers.commands import CommandRunner
from hotpool_scheduler.survey import pbs, slurm
from hotpool_scheduler.survey.offer import Offer


async def survey(scheduler: str, runner: CommandRunner) -> Offer:
    """Raises `Unreachable`."""
    commands, read = (slurm.commands, slurm.read) if scheduler == "slurm" else (pbs.commands, pbs.read)
    return read(await runner.run(*commands()))
