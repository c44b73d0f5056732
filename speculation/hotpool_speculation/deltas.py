"""Puts a streamed assistant message together, and notices each call as soon as it is complete."""

from collections.abc import Mapping
from typing import Any

from hotpool_speculation.calls import Message, ToolCall

_TEXTS = ("content", "reasoning", "reasoning_content", "refusal")


class StreamedMessage:
    def __init__(self) -> None:
        self._texts: dict[str, list[str]] = {}
        self._calls: dict[Any, dict[str, Any]] = {}  # by index
        self._reported = 0

    def add(self, delta: Mapping[str, Any]) -> list[ToolCall]:
        """Returns the calls that this completes, in order. A plain reply's message is a delta too."""
        for name in _TEXTS:
            if isinstance(text := delta.get(name), str) and text:
                self._texts.setdefault(name, []).append(text)
        for position, part in enumerate(delta.get("tool_calls") or ()):
            call = self._calls.setdefault(
                part.get("index", part.get("id") or position), {"id": "", "name": "", "arguments": ""}
            )
            function = part.get("function") or {}
            call["id"], call["name"] = call["id"] or part.get("id") or "", call["name"] or function.get("name") or ""
            call["arguments"] += function.get("arguments") or ""
        return self._newly_complete() if delta.get("tool_calls") else []

    @property
    def message(self) -> Message:
        message: Message = {"role": "assistant", "content": None, **{k: "".join(v) for k, v in self._texts.items()}}
        if self._calls:
            message["tool_calls"] = [
                {
                    "id": call["id"] or f"call_{n}",
                    "type": "function",
                    "function": {"name": call["name"], "arguments": call["arguments"]},
                }
                for n, call in enumerate(self._calls.values())
            ]
        return message

    def _newly_complete(self) -> list[ToolCall]:
        complete = []
        for call in list(self._calls.values())[self._reported :]:
            if not call["name"] or not _is_object(call["arguments"]):
                break
            complete.append(ToolCall.parse(call["name"], call["arguments"]))
        self._reported += len(complete)
        return complete


def _is_object(text: str) -> bool:
    return text.rstrip().endswith("}") and ToolCall.parse("", text).arguments is not None
