"""One model turn: what is asked, who hears of its progress, and what came of it."""

from collections.abc import Awaitable, Callable

from msgspec import Struct

from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.http.bodies import LARGE
from hotpool_gateway.http.holdings import Holding
from hotpool_gateway.http.pacing import give_way
from hotpool_gateway.http.sse import Event
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import Dialect, Usage
from hotpool_gateway.inference.progress import Progress
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica import Replica, Urgency


class Call(Struct, kw_only=True):
    """`started` and `deadline` are on the monotonic clock. The deadline limits only the wait for a replica."""

    id: str
    caller: Caller
    dialect: Dialect
    body: Body
    started: float
    deadline: float
    holding: Holding | None = None  # of a client's request, in which its answer counts too
    headers: dict[str, str] = {}  # for the engine
    own_route: tuple[str, str] | None = None  # its method and URL, in place of the dialect's
    urgency: Urgency = Urgency.INTERACTIVE
    cluster: str | None = None
    replica: str | None = None
    response_id: str | None = None  # the client's own name for it, in the tool cache
    retried: bool = False  # by the client's SDK
    avoid: frozenset[Replica] = frozenset()  # as long as another is ready
    only_budgets: bool = False  # for the gateway's own requests, which must not use up their person's rate limits
    attempts: int = 3  # a request that crashes engines must not get to try them all
    progress: Progress | None = None  # from a caller that repeats the call itself, and keeps this between tries
    recheck: Callable[[], Awaitable[None]] | None = None  # raises if its caller has lost access meanwhile

    @property
    def is_streamed(self) -> bool:
        """Routes that generate nothing have no reader of streams, and ignore `stream`."""
        return self.body.stream and self.dialect.reader is not None

    @property
    def in_background(self) -> bool:
        """A batch's line or a guess, for which no person waits."""
        return bool(self.urgency)

    @property
    def is_large(self) -> bool:
        return len(self.body.raw) > LARGE

    async def take_turns(self) -> None:
        """Await it before each pass over a large body, so that streams go on between those."""
        await (self.holding.turn() if self.holding else give_way())


class Reply(Struct, gc=False):
    """A whole answer or, for a stream, the events that end it."""

    body: bytes
    content_type: str = "application/json"
    streamed: bool = False
    status: int = 200  # a model's own route may have any


class Outcome(Struct, frozen=True):
    """What came of a call. It has a reply or an error, or neither if it was cancelled. Times are in seconds."""

    status: int
    reply: Reply | None = None
    error: ApiError | None = None
    waited: float = 0  # for a slot
    replica: Replica | None = None  # the one that was at work on it in the end
    unreached: bool = False  # that replica failed before its model saw the request
    usage: Usage | None = None  # as the engine told it
    answered: bool = False  # the engine finished, whether or not the client stayed for it
    events: int = 0
    first_token_after: float | None = None
    moves: int = 0  # how often another replica continued the answer
    paused: float = 0  # for that


class Listener:
    """Whoever makes a call is told of its progress, in this order. This one ignores it all."""

    aftermath = ""  # what the call has changed, which any error must tell

    def admitted(self, model: Listing, headers: dict[str, str]) -> None:
        """The call is within its person's limits. The headers say how much is left of those."""

    def placed(self, replica: Replica) -> None:
        """The call has a slot."""

    def requeued(self) -> None:
        """It has given that slot up, and waits for another."""

    def expect_stream(self) -> None:
        """The engine has accepted the request, and will answer with a stream."""

    def send_at_once(self, events: list[Event]) -> bool:
        """A stream's next events. The last one is in the reply. False if they cannot be taken without waiting."""
        return False

    async def send(self, events: list[Event]) -> None:
        """Those that `send_at_once` did not take."""

    def forbid_retry(self, aftermath: str) -> None:
        self.aftermath = aftermath

    def ended(self, outcome: Outcome, charged: UsageRecord) -> None:
        """However the call ends."""


# Takes the calls that have tools or are stored, and runs each of their turns through `admit.py`. None for any other.
AgentLoop = Callable[[Call, Listener], Awaitable[Reply] | None]
