"""A replica as this process knows it, the way to reach it, and what a request asks of one."""

from collections.abc import Set
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Protocol

from msgspec import Struct
from msgspec.structs import replace

from hotpool_core.exchange import Exchange
from hotpool_core.link.frames import Status
from hotpool_core.replicas import State


class Urgency(IntEnum):
    """A request's class. Lower goes first."""

    INTERACTIVE = 0
    BATCH = 1
    SPECULATIVE = 2


class UpstreamRequest(Struct, gc=False):
    path: str
    headers: dict[str, str]
    body: bytes
    person: str
    urgency: Urgency
    method: str = "POST"


class Upstream(Protocol):
    async def send(self, request: UpstreamRequest) -> Exchange:
        """Returns when the answer has begun. Raises `UpstreamFailed` or `UpstreamBusy`. Cancelling stops the engine."""


@dataclass(eq=False, slots=True)
class Replica:
    """It lasts for the length of one link."""

    id: str
    cluster: str
    upstream: Upstream
    managed: bool = False
    status: Status = field(default_factory=lambda: Status(State.LOADING))
    running: int = 0
    busy: bool = False
    suspect_until: float = 0
    last_picked: float = 0
    adapters: set[str] = field(default_factory=set)  # that its engine has loaded, by their names there

    @property
    def ready(self) -> bool:
        return self.status.state is State.READY and not self.status.suspended

    @property
    def has_room(self) -> bool:
        return self.running < self.status.concurrency and not self.busy and self.ready

    @property
    def load(self) -> int:
        return self.running + self.status.elsewhere


class Filter(Struct, frozen=True):
    """Which replicas a request may use."""

    cluster: str | None = None
    replica: str | None = None
    barred_clusters: frozenset[str] = frozenset()
    tried: frozenset[Replica] = frozenset()
    weights: str | None = None  # for an answer that has begun

    def without(self, replicas: Set[Replica]) -> "Filter":
        return replace(self, tried=self.tried | replicas)

    def passes(self, replica: Replica) -> bool:
        allowed = replica.cluster not in self.barred_clusters and self.cluster in (None, replica.cluster)
        fits = self.replica in (None, replica.id) and self.weights in (None, replica.status.weights)
        return allowed and fits and replica not in self.tried


class Conversation(Struct, frozen=True, gc=False):
    key: int
    continued: bool  # false for a first turn, which has nothing in any replica's prefix cache


class Claim(Struct, eq=False):
    """A request for a slot."""

    person: str
    urgency: Urgency = Urgency.INTERACTIVE
    filter: Filter = Filter()
    conversation: Conversation | None = None
    confined_to: frozenset[str] = frozenset()  # the only clusters that can serve it, or none if all can
    was_cut: bool = False  # its replica ended under it

    @property
    def rank(self) -> tuple[Urgency, bool]:
        """Lower goes first."""
        return self.urgency, not self.was_cut
