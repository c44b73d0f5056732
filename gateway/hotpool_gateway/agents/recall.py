"""Puts an agent's earlier calls and their results back into a history, of which most clients keep only the text."""

import hashlib
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import msgspec

from hotpool_gateway.agents.store import AT_ONCE, Marks, TurnStore
from hotpool_gateway.agents.transcript import Json
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.call import Call
from hotpool_speculation.calls import calls_in, text_of

_encode = msgspec.json.Encoder().encode

_DISTINCT = 100  # characters
_MOST_ALIKE = 32  # turns that are compared for one answer
_SUBSTANCE = ("name", "arguments", "content", "output")


class History:
    """A request's chat messages or items, as its client sent them."""

    def __init__(self, call: Call, entries: list[Json]) -> None:
        body = call.body
        self.recalled: set[str] = set()
        self._entries = entries
        # One key may serve many people, whom its program tells apart by these fields.
        users = [body.get(name, str) for name in ("user", "safety_identifier")]
        self._names_its_user = any(users)
        self._scope = _encode([call.dialect.path, body.model, *users])
        self._opening = _encode([body.get(name, str) for name in ("instructions", "previous_response_id")])

    async def with_tool_turns(self, store: TurnStore, caller: Caller) -> list[Json]:
        answers = dict(list(self._answers(self._entries))[-AT_ONCE // 2 :])
        sought = {mark for marks, unfinished in answers.values() for mark in (marks.exchange, unfinished.exchange)}
        known = await store.marked(caller, sought) if answers else {}
        if not (places := _candidates(answers, known)):
            return self._entries
        made = await store.made([turn_id for candidates in places.values() for turn_id in candidates])
        before: dict[int, list[Json]] = {}
        # Where several turns fit equally, and did not do the same, the model sees none rather than another's.
        for place, candidates in places.items():
            options = [_tool_turns(made[turn_id]) for turn_id in candidates if turn_id in made]
            if len(set(map(_without_ids, options))) == 1:
                before[place] = options[-1]
                self.recalled.update(candidates)
        return [each for place, entry in enumerate(self._entries) for each in (*before.get(place, ()), entry)]

    def marks_of(self, answer: Sequence[Json]) -> Marks | None:
        """Those that it will have in the client's next request."""
        return list(self._answers([*self._entries, *answer]))[-1][1][0] if any(map(_is_the_models, answer)) else None

    def marks_of_unfinished(self) -> Marks:
        """Nobody knows how much of an answer that broke off the client keeps, so these fit any."""
        return list(self._answers([*self._entries, {"role": "assistant"}]))[-1][1][1]

    def _answers(self, entries: Sequence[Json]) -> Iterator[tuple[int, tuple[Marks, Marks]]]:
        """Each one's place, its marks, and those that it has if it broke off.

        Clients trim their histories, and put the time into system prompts. So an answer is also known by its question
        alone, if it is long enough to be this conversation's only, or the client says whose conversation this is.
        """
        history, question, place = hashlib.sha256(self._scope + self._opening), b"", 0
        for is_answer, group in itertools.groupby(entries, _is_the_models):
            run = list(group)
            if is_answer:
                unfinished = history.hexdigest()
                history.update(answer := _gist_of_answer(run))
                distinct = self._names_its_user or len(answer) >= _DISTINCT
                exchange = hashlib.sha256(self._scope + question + answer) if distinct else history
                yield place, (Marks(history.hexdigest(), exchange.hexdigest()), Marks(unfinished, unfinished))
            else:
                for entry in run:
                    history.update(gist := _gist(entry))
                    question = question if entry.get("role") in ("system", "developer") else gist
            place += len(run)


def _candidates(answers: dict[int, tuple[Marks, Marks]], known: dict[Marks, list[str]]) -> dict[int, list[str]]:
    """The stored turns that may have led to each answer: by the whole history, or else by the question."""
    by_exchange = defaultdict[str, list[str]](list)
    exact = {marks for marks, _ in answers.values()}
    for marks in known.keys() - exact:
        by_exchange[marks.exchange] += known[marks]
    found = {
        place: known.get(marks) or by_exchange.pop(marks.exchange, None) or known.get(unfinished)
        for place, (marks, unfinished) in answers.items()
    }
    return {place: turn_ids for place, turn_ids in found.items() if turn_ids and len(turn_ids) <= _MOST_ALIKE}


def _without_ids(entries: Sequence[Json]) -> bytes:
    calls = [[call.key for _, call in calls_in(entry)] for entry in entries]
    return _encode([calls, [[entry.get(name) for name in _SUBSTANCE] for entry in entries]])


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
