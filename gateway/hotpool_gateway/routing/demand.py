"""When, and where, this process's requests have wanted one model."""

import time
from collections import Counter
from collections.abc import Sequence

from hotpool_gateway.routing.replica import Replica
from hotpool_scheduler.fleet import MISS_COUNTS_FOR, Demand


class DemandTracker:
    """A set of clusters is those to which a request is confined. The empty one stands for no confinement."""

    def __init__(self) -> None:
        self.waiting: Counter[frozenset[str]] = Counter()
        self.running: Counter[frozenset[str]] = Counter()
        self._asked_at: dict[frozenset[str], float] = {}
        self._missed_at: dict[frozenset[str], float] = {}

    def note(self, clusters: frozenset[str], *, running: int = 0) -> None:
        self._asked_at[clusters] = time.time()
        self.running[clusters] += running

    def note_miss(self, clusters: frozenset[str]) -> None:
        """No replica was ready, so one should start even if this request does not stay for it."""
        self._asked_at[clusters] = self._missed_at[clusters] = time.time()

    def measure(self, replicas: Sequence[Replica]) -> Demand:
        ready = [replica for replica in replicas if replica.ready]
        hot = {replica.cluster for replica in ready}
        self._missed_at = {among: at for among, at in self._missed_at.items() if not (among & hot if among else hot)}

        def unserved(among: frozenset[str]) -> bool:
            return self.waiting[among] > 0 or time.time() - self._missed_at.get(among, 0) < MISS_COUNTS_FOR

        return Demand(
            running=self.running.total(),
            waiting=self.waiting.total(),
            last_request_at=max(self._asked_at.values(), default=None),
            confined={among: None if unserved(among) else at for among, at in self._asked_at.items() if among},
            confined_load={among: load for among, load in (self.running + self.waiting).items() if among},
            missed_at=self._missed_at.get(frozenset()),
            outside_replicas=sum(not replica.managed for replica in ready),
        )
