"""Which jobs and replicas to start, wake and stop. Pure: a snapshot and the time in; decisions out.

`step` tells the story, with a `model_plan` for each model. It asks `sizing` how many replicas the model needs,
`handover` which of them are due for a successor, `rollouts` which version a new one gets, `placement` where it goes,
`capacity` and `obstacles` whether it may, and `room` who must yield. `queues` sees to jobs that do not start.
`actions` turns each answer into decisions.

For a cluster with a pool, `pool` finds GPUs in the jobs that we hold, by `packing` and `priority`. `pool_jobs` asks
for jobs and gives them back, and `sleepers` loads models that are only to sleep.
"""

from hotpool_core.settings import Settings
from hotpool_scheduler.decisions import Decision
from hotpool_scheduler.fleet import Snapshot
from hotpool_scheduler.policy.context import StepContext
from hotpool_scheduler.policy.rollouts import Rollouts
from hotpool_scheduler.policy.step import Step


class Policy:
    """It keeps nothing between steps but what it has worked out from the settings."""

    def __init__(self, settings: Settings, *, interval: float = 0) -> None:
        """If steps are an `interval` apart, each starts what is foreseen or reserved and would be late at the next."""
        self._settings, self._interval = settings, interval
        self._rollouts = Rollouts(settings)

    def decide(self, snapshot: Snapshot, now: float) -> list[Decision]:
        return list(Step(StepContext(self._settings, self._rollouts, snapshot, now, self._interval)).decisions())
