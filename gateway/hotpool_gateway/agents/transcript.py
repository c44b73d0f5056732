"""A transcript holds a response's model turns in one API's dialect, and makes one response of them."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from itertools import takewhile
from typing import Any, NamedTuple, Protocol

import msgspec

from hotpool_gateway.http.sse import Event
from hotpool_gateway.inference.call import Reply
from hotpool_speculation.calls import Message, ToolCall, text_of
from hotpool_speculation.speculator import ToolResult

Json = dict[str, Any]


class Origin(NamedTuple):
    """A tool as the client knows it. The model may know it by another name."""

    label: str  # of its server
    name: str


class Transcript(Protocol):
    """For each turn: `request`; `absorb` and `outward` for each event; `end_turn`; `consume`, `drop` or `finish`."""

    history_field: str  # of a request
    tentative: bool  # in such a turn the client gets no text, since that need not be in the format it asked for

    @property
    def response_id(self) -> str | None:
        """As the client sees it."""

    @property
    def messages(self) -> list[Message]:
        """The conversation so far, as chat messages."""

    @property
    def message(self) -> Message:
        """What the model has said in this turn."""

    @property
    def may_continue(self) -> bool:
        """Whether the turn ended by itself, with tokens to spare."""

    @property
    def cut_short(self) -> bool:
        """Whether the turn ran out of tokens."""

    @property
    def calls_the_client(self) -> bool:
        """Whether the turn calls one of the client's own tools."""

    def offer(self, tools: Sequence[Json], instructions: str | None) -> None:
        """Add functions, each with `name`, `description` and `parameters`, to the client's own."""

    def request(self, *, last: bool = False) -> Json:
        """The next turn's body. In the `last` one the model must answer."""

    def may_hold_from(self, event: Event) -> bool:
        """Whether it begins the turn's calls, or what a tentative turn says."""

    def absorb(self, event: Event) -> list[ToolCall]:
        """Returns the calls that it completes."""

    def outward(self, event: Event, hidden: Collection[str] = ()) -> list[Event]:
        """What the client is to get for an event, without the calls to `hidden` tools."""

    def end_turn(self, reply: Reply, output_tokens: int) -> None: ...

    def consume(
        self, results: Sequence[ToolResult], held: Sequence[Event], origins: Mapping[str, Origin] | None = None
    ) -> list[Event]:
        """Answer this turn's calls, and return what tells the client. With `origins`, the gateway ran them."""

    def drop(self) -> None:
        """Forget a tentative turn, but for its usage."""

    def finish(self, held: Sequence[Event], hidden: Collection[str] = ()) -> tuple[list[Event], Reply]:
        """End the response with this turn."""


def one_system_text(instructions: Iterable[str | None], history: Sequence[Json]) -> tuple[str, Sequence[Json]]:
    """Those and the system messages that the history begins with, and the rest of it. Some templates take only one."""
    own = list(takewhile(lambda entry: entry.get("role") in ("system", "developer"), history))
    texts = [*instructions, *(text_of(entry.get("content")) for entry in own)]
    return "\n\n".join(filter(None, texts)), history[len(own) :]


def added(total: Any, more: Any) -> Any:
    """The sum of two `usage` objects."""
    if isinstance(total, dict) and isinstance(more, dict):
        return {name: added(total.get(name), more.get(name)) for name in total | more}
    if type(total) is type(more) and type(total) in (int, list):
        return total + more
    return total if more is None else more


def as_object(data: bytes) -> Json:
    """Empty for anything else, such as `[DONE]`."""
    try:
        return msgspec.json.decode(data, type=Json)
    except (ValueError, RecursionError):
        return {}


def snapshot(transcript: Transcript) -> Transcript:
    """To go back to. A transcript adds to its lists, and replaces all else."""
    twin = copy.copy(transcript)
    vars(twin).update({name: list(value) for name, value in vars(transcript).items() if isinstance(value, list)})
    return twin
