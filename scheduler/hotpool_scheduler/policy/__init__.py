"""Which replicas to start and stop. Pure: a snapshot and the time in; decisions out.

`step` tells the story, with a `model_plan` for each model. It asks `sizing` how many replicas the model needs,
`handover` which of them are due for a successor, `rollouts` which version a new one gets, `placement` where it goes,
and `capacity` whether caps and budgets allow that.
"""

from hotpool_core.settings import Settings
from hotpool_scheduler.decisions import Decision
from hotpool_scheduler.fleet import Snapshot
from hotpool_scheduler.policy.rollouts import Rollouts
from hotpool_scheduler.policy.step import Step


class Policy:
    """It keeps nothing between steps but what it has worked out from the settings."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._rollouts = Rollouts(settings)

    def decide(self, snapshot: Snapshot, now: float) -> list[Decision]:
        return list(Step(self._settings, self._rollouts, snapshot, now).decisions())
