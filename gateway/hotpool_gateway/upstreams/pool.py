"""One model's reachable replicas, their slots, and the requests that wait for one."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from hotpool_core.errors import unavailable
from hotpool_core.link.frames import Status
from hotpool_core.replicas import State
from hotpool_gateway.upstreams.upstream import Upstream
from hotpool_scheduler.fleet import Demand

_SUSPECT_FOR = 2.0
_BUSY_FOR = 0.1


@dataclass(eq=False, slots=True)
class Replica:
    """A replica as this process knows it, for the length of one link."""

    id: str
    cluster: str
    upstream: Upstream
    status: Status = field(default_factory=lambda: Status(State.LOADING))
    running: int = 0
    busy: bool = False
    suspect_until: float = 0
    last_picked: float = 0

    @property
    def ready(self) -> bool:
        return self.status.state is State.READY and not self.status.suspended

    @property
    def has_room(self) -> bool:
        return self.ready and self.running < self.status.concurrency and not self.busy


Suits = Callable[[Replica], bool]


class Pool:
    def __init__(self, model: str, *, max_waiting: int, expects_nodes: bool) -> None:
        self.model = model
        self.replicas: list[Replica] = []
        self.last_request_at: float | None = None
        self._max_waiting = max_waiting
        self._expects_nodes = expects_nodes
        self._waiters: dict[asyncio.Future[Replica], Suits] = {}
        self._confined_at: dict[frozenset[str], float] = {}
        self._confined_waiting: Counter[frozenset[str]] = Counter()

    @property
    def running(self) -> int:
        return sum(replica.running for replica in self.replicas)

    @property
    def waiting(self) -> int:
        return len(self._waiters)

    def demand(self) -> Demand:
        confined = {among: None if self._confined_waiting[among] else at for among, at in self._confined_at.items()}
        return Demand(self.running, self.waiting, self.last_request_at, confined)

    def note_confined(self, clusters: frozenset[str]) -> None:
        """A request may use only these clusters."""
        self._confined_at[clusters] = time.time()

    def take(self, suits: Suits) -> Replica | None:
        """A slot on the least loaded replica, to be given back with `release`. Ties take turns.

        This cannot jump the queue: a slot stays free only when no waiting request can use it.
        """
        candidates = [replica for replica in self.replicas if replica.has_room and suits(replica)]
        if not candidates:
            return None
        now = time.monotonic()
        # A replica that fails at once always looks idle, so one that failed lately comes last.
        chosen = min(candidates, key=lambda r: (r.suspect_until > now, r.running + r.status.elsewhere, r.last_picked))
        chosen.running += 1
        chosen.last_picked = now
        return chosen

    async def wait(self, suits: Suits, deadline: float, confined_to: frozenset[str]) -> Replica:
        """Like `take`, but waits its turn until `deadline`, a time on the monotonic clock."""
        if not self._expects_nodes and all(r.status.state.ended or not suits(r) for r in self.replicas):
            raise unavailable(f"No replica of {self.model} is running. Try again later.", code="model_unavailable")
        if len(self._waiters) >= self._max_waiting:
            raise unavailable(f"Too many requests wait for {self.model}. Try again later.", code="queue_full")
        self.last_request_at = time.time()
        turn: asyncio.Future[Replica] = asyncio.get_running_loop().create_future()
        self._waiters[turn] = suits
        self._confined_waiting[confined_to] += 1
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                return await turn
        except BaseException as error:
            if turn.done() and not turn.cancelled():  # the slot came in the same instant
                self.release(turn.result())
            if isinstance(error, TimeoutError):
                state = (
                    "busy" if any(replica.ready and suits(replica) for replica in self.replicas) else "not ready yet"
                )
                raise unavailable(f"{self.model} is {state}. Try again shortly.", code="model_not_ready") from None
            raise
        finally:
            self._waiters.pop(turn, None)
            self._confined_waiting[confined_to] -= 1

    def release(self, replica: Replica) -> None:
        replica.running -= 1
        self.last_request_at = time.time()
        if self._waiters:
            self._dispatch()

    def add(self, replica: Replica) -> None:
        self.replicas.append(replica)
        self._dispatch()

    def remove(self, replica: Replica) -> None:
        replica.status = Status(State.STOPPED)
        self.replicas.remove(replica)

    def update(self, replica: Replica, status: Status) -> None:
        replica.status = status
        self._dispatch()

    def note_failure(self, replica: Replica) -> None:
        replica.suspect_until = time.monotonic() + _SUSPECT_FOR

    def note_busy(self, replica: Replica) -> None:
        def try_again() -> None:
            replica.busy = False
            self._dispatch()

        if not replica.busy:
            replica.busy = True
            asyncio.get_running_loop().call_later(_BUSY_FOR, try_again)

    def _dispatch(self) -> None:
        served = []
        for turn, suits in self._waiters.items():
            if not any(replica.has_room for replica in self.replicas):
                break
            if not turn.done() and (replica := self.take(suits)):
                turn.set_result(replica)
                served.append(turn)
        for turn in served:
            del self._waiters[turn]
