"""Cuts the outputs of the gateway's tools until they fit a model's context, which only its engine can measure."""

import re
from collections.abc import Collection, Sequence

from hotpool_core.errors import ApiError
from hotpool_gateway.agents.transcript import Json
from hotpool_speculation.calls import Message, calls_in

_OVERFLOW = re.compile(r"(?:context (?:length|size|window)|model length|max_model_len)\D{0,6}(\d{1,9})?")
_NOTICE = "\n[cut to fit the model's context]"
_SHORTEST = 200
_CHARACTERS_A_TOKEN = 2  # prose has about four, so half the context stays free


def cut(text: str, most: int | None) -> str:
    return text if most is None or len(text) <= most else text[: most - len(_NOTICE)] + _NOTICE


class ToolOutputs:
    """Those of certain tools, in a history of chat messages or of items."""

    def __init__(self, history: Sequence[Json], as_messages: Sequence[Message], tools: Collection[str]) -> None:
        ours = {call_id for message in as_messages for call_id, call in calls_in(message) if call.name in tools}
        self._history = history
        self._fields = {
            place: field
            for place, entry in enumerate(history)
            for id_field, field in (("tool_call_id", "content"), ("call_id", "output"))
            if str(entry.get(id_field)) in ours and isinstance(entry.get(field), str)
        }

    def cut_to(self, most: int) -> list[Json]:
        return [
            entry | {field: cut(entry[field], most)} if (field := self._fields.get(place)) else entry
            for place, entry in enumerate(self._history)
        ]

    def next_limit(self, error: ApiError, most: int | None) -> int | None:
        """The length for each that at least halves their sum, unless that is not what the engine's error needs."""
        if error.status != 400 or not (overflow := _OVERFLOW.search(error.message)):
            return None
        lengths = sorted(len(cut(self._history[place][field], most)) for place, field in self._fields.items())
        room = sum(lengths) // 2
        if overflow[1]:
            room = min(room, int(overflow[1]) * _CHARACTERS_A_TOKEN)
        for whole, length in enumerate(lengths):  # the short ones stay whole, and the others share the rest
            if length > (share := room // (len(lengths) - whole)):
                return share if share >= _SHORTEST else None
            room -= length
        return None
