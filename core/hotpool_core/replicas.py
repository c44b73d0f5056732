"""What the gateway, the scheduler and the node agent say to each other about a replica."""

from enum import StrEnum

from msgspec import Struct


class State(StrEnum):
    QUEUED = "queued"
    LOADING = "loading"
    READY = "ready"
    DRAINING = "draining"
    STOPPED = "stopped"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self in (State.STOPPED, State.FAILED)


class JoinFile(Struct, frozen=True, omit_defaults=True):
    """All that a node needs to reach its gateway. It holds secrets, so only its owner may read it."""

    url: str
    token: str
    proxy: str | None = None
    ca_file: str | None = None
    give_up_after: float = 600
    relay: bool = False


class Assignment(Struct, frozen=True, kw_only=True):
    """What a node is to run. It comes from the gateway's record of the replica, never from the node."""

    replica: str
    model: str
    cluster: str
    engine: str
    path: str
    executable: str | None = None
    revision: str | None = None
    container: list[str] = []
    gpus: int = 0  # on each node
    command: list[str] = []
    args: list[str] = []
    env: dict[str, str] = {}
    concurrency: int
    start_timeout: float
    drain_timeout: float
    stuck_after: float = 180
