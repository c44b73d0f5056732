"""Which replicas to start and stop. Pure: a snapshot and the time in; decisions out.

`step` tells the story. It asks `sizing` how many replicas a model needs, `handover` which of them are due for a
successor, `placement` where a new one goes, and `room` whether caps and budgets allow that.
"""

from hotpool_core.settings import Settings
from hotpool_scheduler.decisions import Decision
from hotpool_scheduler.fleet import Snapshot
from hotpool_scheduler.policy.offers import Offers
from hotpool_scheduler.policy.step import Step


class Policy:
    """It keeps nothing between steps but what it has worked out from the settings."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._offers = Offers(settings)

    def decide(self, snapshot: Snapshot, now: float) -> list[Decision]:
        return list(Step(self._settings, self._offers, snapshot, now).decisions())
