"""One model turn: what is asked, and what came of it."""

from collections.abc import Awaitable, Callable
from typing import Protocol

from msgspec import Struct, field

from hotpool_core.sse import Event
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.body import Body
from hotpool_gateway.inference.dialects import Dialect, Usage
from hotpool_gateway.routing.replica import Replica
from hotpool_gateway.routing.upstream import Urgency

CLIENT_LEFT = 499


class Outcome(Struct):
    """Filled in as a call goes on, so that it is true however the call ends. Times are in seconds."""

    status: int = 500
    model: str | None = None
    replica: Replica | None = None
    usage: Usage | None = None
    estimated: bool = False
    answered: bool = False  # the engine finished, whether or not the client stayed for it
    unreached: bool = False  # the last replica that was tried failed before its model saw the request
    headers: dict[str, str] = {}
    aftermath: str = ""  # what has been changed, which any error must tell
    events: int = 0
    waited: float = 0
    first_token_after: float | None = None
    duration: float = 0


class Call(Struct, kw_only=True):
    """`started` and `deadline` are on the monotonic clock. The deadline limits only the wait for a replica."""

    id: str
    caller: Caller
    dialect: Dialect
    body: Body
    started: float
    deadline: float
    headers: dict[str, str] = {}
    urgency: Urgency = Urgency.INTERACTIVE
    cluster: str | None = None
    replica: str | None = None
    response_id: str | None = None  # the client's own name for it, in the tool cache
    retried: bool = False  # by the client's SDK
    avoid: frozenset[Replica] = frozenset()  # as long as another is ready
    only_budgets: bool = False  # for the gateway's own requests, which must not use up their person's rate limits
    attempts: int = 3  # a request that crashes engines must not get to try them all
    on_requeued: Callable[[], None] | None = None  # its replica turned out to have no slot for it
    outcome: Outcome = field(default_factory=Outcome)


class Reply(Struct, gc=False):
    """A whole answer or, for a stream, the events that end it."""

    body: bytes
    content_type: str = "application/json"
    streamed: bool = False


class Listener(Protocol):
    """Takes a stream's events as they come."""

    @property
    def begun(self) -> bool:
        """Whether the client has had a byte. From then on nothing may be retried."""

    def placed(self) -> None:
        """The call has a slot. It may need another later."""

    def expect_stream(self) -> None:
        """The engine has accepted the request, and will answer with a stream."""

    async def send(self, events: list[Event]) -> None: ...


class Unstreamed:
    """The listener of a call that does not ask for a stream."""

    begun = False

    def placed(self) -> None:
        pass

    def expect_stream(self) -> None:
        raise AssertionError("no stream was asked for")

    async def send(self, events: list[Event]) -> None:
        self.expect_stream()


class Answerer(Protocol):
    def run(self, call: Call, listener: Listener) -> Awaitable[Reply]:
        """Raises `ApiError`."""
