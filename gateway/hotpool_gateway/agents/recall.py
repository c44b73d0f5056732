"""Puts an agent's earlier calls and their results back into a history, of which most clients keep only the text."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from hotpool_core.speculation.calls import calls_in, text_of
from hotpool_gateway.agents.store import AT_ONCE, Marks, TurnStore
from hotpool_gateway.agents.weaver import Json
from hotpool_gateway.auth.caller import Caller
from hotpool_gateway.inference.call import Call

_encode = msgspec.json.Encoder().encode


class History:
    """A request's chat messages or items, as its client sent them."""

    def __init__(self, call: Call, entries: list[Json]) -> None:
        body = call.body
        self.recalled: set[str] = set()
        self._entries = entries
        # One key may serve many people, whom its program tells apart by these fields.
        users = [body.get(name, str) for name in ("user", "safety_identifier")]
        self._scope = _encode([call.dialect.path, body.model, *users])
        self._opening = _encode([body.get(name, str) for name in ("instructions", "previous_response_id")])

    async def with_tool_turns(self, store: TurnStore, caller: Caller) -> list[Json]:
        answers = dict(list(self._answers(self._entries))[-AT_ONCE:])
        known = await store.marked(caller, {marks.exchange for marks in answers.values()}) if answers else {}
        if not (places := _places(answers, known)):
            return self._entries
        made = await store.made(places)
        self.recalled = set(made)
        before = {places[turn_id]: _tool_turns(entries) for turn_id, entries in made.items()}
        return [each for place, entry in enumerate(self._entries) for each in (*before.get(place, ()), entry)]

    def marks_of(self, answer: Sequence[Json]) -> Marks | None:
        """Those that it will have in the client's next request."""
        return list(self._answers([*self._entries, *answer]))[-1][1] if any(map(_is_the_models, answer)) else None

    def _answers(self, entries: Sequence[Json]) -> Iterator[tuple[int, Marks]]:
        """Each with its place."""
        history, question, place = hashlib.sha256(self._scope + self._opening), b"", 0
        for is_answer, group in itertools.groupby(entries, _is_the_models):
            run = list(group)
            if is_answer:
                history.update(answer := _gist_of_answer(run))
                yield place, Marks(history.hexdigest(), hashlib.sha256(self._scope + question + answer).hexdigest())
            else:
                for entry in run:
                    history.update(gist := _gist(entry))
                    question = question if entry.get("role") in ("system", "developer") else gist
            place += len(run)


def _places(answers: dict[int, Marks], known: dict[Marks, str]) -> dict[str, int]:
    """Where each stored turn belongs.

    Clients trim their histories, and put the time into system prompts. So where the whole history is not known, the
    question and its answer suffice, unless they were seen in several conversations.
    """
    places = {known[marks]: place for place, marks in answers.items() if marks in known}
    by_exchange = defaultdict(list)
    for marks, turn_id in known.items():
        by_exchange[marks.exchange].append(turn_id)
    for place, marks in answers.items():
        if len(candidates := by_exchange[marks.exchange]) == 1:
            places.setdefault(candidates[0], place)
    return places


def _is_the_models(entry: Json) -> bool:
    return entry.get("role") == "assistant" or entry.get("type") in ("function_call", "custom_tool_call", "reasoning")


def _gist(entry: Json) -> bytes:
    """The same whether a text comes as a string or in parts."""
    content = entry.get("content") or entry.get("output")
    media = [part for part in content if not text_of([part])] if isinstance(content, list) else []
    return _encode(
        [entry.get("role"), entry.get("tool_call_id") or entry.get("call_id"), text_of(content).strip(), media]
    )


def _gist_of_answer(run: Sequence[Json]) -> bytes:
    """Clients join an answer's pieces, strip them, and drop its reasoning."""
    text = "".join(text_of(entry.get("content")) for entry in run if entry.get("role") == "assistant")
    in_messages = [call_id for entry in run for call_id, _ in calls_in(entry)]
    return _encode(["".join(text.split()), in_messages, [entry["call_id"] for entry in run if "call_id" in entry]])


def _tool_turns(made: list[Json]) -> list[Json]:
    """Of a response's items, only the answered calls: the client has the rest. Chat messages have no `type`."""
    answered = {entry.get("call_id") for entry in made if entry.get("type") == "function_call_output"}
    return [entry for entry in made if "type" not in entry or ("call_id" in entry and entry["call_id"] in answered)]
