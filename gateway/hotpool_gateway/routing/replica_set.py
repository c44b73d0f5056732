"""One model's reachable replicas, their slots, the queue for those, and the demand for more."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from operator import attrgetter

from hotpool_core.errors import ApiError, unavailable
from hotpool_core.link.frames import Status
from hotpool_core.replicas import State
from hotpool_gateway.routing.picker import Picker
from hotpool_gateway.routing.queue import FairQueue, Ticket
from hotpool_gateway.routing.replica import Claim, Filter, Replica
from hotpool_scheduler.fleet import MISS_COUNTS_FOR, Demand

_SUSPECT_FOR = 2.0
_BUSY_FOR = 0.1
_FIRST_MARK_WITHIN = 1.0
_is_ready = attrgetter("ready")

# Asks a request to leave its replica. It is given a way to take its next slot, and stays if there is none.
Move = Callable[[Callable[[], Replica | None]], None]


class DemandTracker:
    """When requests have wanted the model, by the clusters to which they were confined. An empty set is all."""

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


class ReplicaSet:
    def __init__(self, model: str, *, max_waiting: int) -> None:
        self.model = model
        self.max_waiting = max_waiting
        self.replicas: list[Replica] = []
        self.demand = DemandTracker()
        self.news = asyncio.Event()  # set for an instant, when a replica becomes ready or the settings change
        self._background = DemandTracker()  # no demand: a batch's is its backlog, and a guess is worth no replica
        self._preemptible: dict[Claim, tuple[Replica, Callable[[], None]]] = {}  # oldest first
        self._movable: dict[Claim, tuple[Replica, Move]] = {}
        self._ending: set[Replica] = set()
        self._picker = Picker()
        self._queue = FairQueue()

    @property
    def running(self) -> int:
        return sum(replica.running for replica in self.replicas)

    @property
    def waiting(self) -> int:
        return len(self._queue)

    @property
    def has_a_ready_one(self) -> bool:
        return any(map(_is_ready, self.replicas))

    def demand_of(self, claim: Claim) -> DemandTracker:
        return self._background if claim.urgency else self.demand

    def is_hot(self, filter: Filter) -> bool:
        return any(replica.ready and filter.passes(replica) for replica in self.replicas)

    def take(self, claim: Claim) -> Replica | None:
        """A slot, to be given back with `release`.

        This cannot jump the queue: a slot stays free only when no waiting request can use it.
        """
        if replica := self._picker.pick(self.replicas, claim):
            replica.running += 1
            self.demand_of(claim).note(claim.confined_to, running=1)
            self._queue.note_taken(claim.person)
        return replica

    @contextmanager
    def queued(self, claim: Claim) -> Iterator[Ticket]:
        """A place in the queue. The block must take the ticket's slot, or raise."""
        if len(self._queue) >= self.max_waiting:
            full = unavailable(f"Too many requests wait for {self.model}. Try again later.", code="queue_full")
            if not (displaced := self._queue.displaced_by(claim)):
                raise full
            self._queue.discard(*displaced)
            displaced[0].set_exception(full)
        ticket: Ticket = asyncio.get_running_loop().create_future()
        self._queue.add(ticket, claim)
        self._make_way(claim)
        self.demand_of(claim).note(claim.confined_to)
        self.demand_of(claim).waiting[claim.confined_to] += 1
        try:
            yield ticket
        except BaseException:
            if ticket.done() and not ticket.exception():  # the slot came in the same instant
                self.release(ticket.result(), claim)
            raise
        finally:
            self._queue.discard(ticket, claim)
            self.demand_of(claim).waiting[claim.confined_to] -= 1

    def allow_preemption(self, replica: Replica, claim: Claim, stop: Callable[[], None]) -> None:
        """Until the slot is released, `stop` may be called, once, to ask for it back."""
        self._preemptible[claim] = replica, stop

    def allow_move(self, replica: Replica, claim: Claim, move: Move) -> None:
        """Until the slot is released, `move` is called whenever the replica is about to end and another has room."""
        self._movable[claim] = replica, move
        if replica in self._ending:  # by then it has something to take along
            asyncio.get_running_loop().call_later(_FIRST_MARK_WITHIN, self._dispatch)

    def release(self, replica: Replica, claim: Claim) -> None:
        replica.running -= 1
        self.demand_of(claim).note(claim.confined_to, running=-1)
        self._preemptible.pop(claim, None)
        self._movable.pop(claim, None)
        self._queue.note_released(claim.person)
        self._dispatch()

    def turn_away(self, error: ApiError, *, only_cold: bool = False) -> None:
        for ticket, claim in self._queue.everyone():
            if not (only_cold and self.is_hot(claim.filter)):
                self._queue.discard(ticket, claim)
                ticket.set_exception(error.copy())

    def add(self, replica: Replica) -> None:
        self.replicas.append(replica)
        self.announce()
        self._dispatch()

    def remove(self, replica: Replica) -> None:
        replica.status = Status(State.STOPPED)
        self.replicas.remove(replica)
        self._ending.discard(replica)
        self._picker.forget(replica)

    def update(self, replica: Replica, status: Status) -> None:
        was_ready, replica.status = replica.ready, status
        if replica.ready and not was_ready:
            self.announce()
        if status.ends_soon:
            self._ending.add(replica)
        self._dispatch()

    def announce(self) -> None:
        self.news.set()
        self.news.clear()

    def note_failure(self, replica: Replica) -> None:
        replica.suspect_until = time.monotonic() + _SUSPECT_FOR

    def note_busy(self, replica: Replica) -> None:
        def try_again() -> None:
            replica.busy = False
            self._dispatch()

        if not replica.busy:
            replica.busy = True
            asyncio.get_running_loop().call_later(_BUSY_FOR, try_again)

    def _make_way(self, claim: Claim) -> None:
        """A person does not wait for a batch. The least urgent request gives way, and of those the one begun last."""
        if claim.urgency or not self._preemptible:
            return
        usable = (other for other, (r, _) in reversed(self._preemptible.items()) if r.ready and claim.filter.passes(r))
        if other := max(usable, key=lambda other: other.urgency, default=None):
            self._preemptible.pop(other)[1]()

    def _move_out(self) -> None:
        """Before anyone in the queue gets a slot, but a batch's line not ahead of a person."""
        for claim, (replica, move) in sorted(self._movable.items(), key=lambda entry: entry[0].urgency):
            if replica in self._ending and not (claim.urgency and self.demand.waiting.total()):
                move(partial(self.take, claim))

    def _dispatch(self) -> None:
        if self._ending and any(replica.has_room for replica in self.replicas):
            self._move_out()
        served = True
        while served and self._queue and any(replica.has_room for replica in self.replicas):
            # A round gives each lane one slot, and only those of one class, since the next of them goes before a lower.
            served, rank = False, None
            for ticket, claim in self._queue.heads():
                if served and (claim.rank != rank or not any(replica.has_room for replica in self.replicas)):
                    break
                if replica := self.take(claim):
                    self._queue.discard(ticket, claim)
                    ticket.set_result(replica)
                    served, rank = True, claim.rank
