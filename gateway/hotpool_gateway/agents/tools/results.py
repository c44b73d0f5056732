"""A tool's result as text."""

import json
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from hotpool_speculation.calls import as_output

if TYPE_CHECKING:
    import mcp


def capped(text: str, most: int) -> str:
    encoded = text.encode(errors="replace")
    return encoded[:most].decode(errors="ignore") + (f"\n[cut at {most} bytes]" if len(encoded) > most else "")


def as_data(result: "mcp.types.CallToolResult") -> str:
    """For the patterns, which find more in JSON than in prose."""
    if (structured := result.structured_content) is None:
        return as_text(result)
    return as_output(
        structured["result"] if isinstance(structured, dict) and [*structured] == ["result"] else structured
    )


def as_text(result: "mcp.types.CallToolResult") -> str:
    """For a model."""
    parts, structured = [_part_as_text(part) for part in result.content], result.structured_content
    repeats = structured is None or _repeats(structured, parts)
    return "\n".join(parts if repeats else [*parts, as_output(structured)])


def _part_as_text(part: "mcp.types.ContentBlock") -> str:
    if part.type == "text":
        return part.text
    if part.type == "resource_link":
        return f"[{part.title or part.name}]({part.uri}) {part.description or ''}".rstrip()
    if part.type == "resource":
        return f"[{part.resource.uri}]\n{getattr(part.resource, 'text', '[left out: it is not text]')}"
    return f"[{part.type} left out]"


def _repeats(structured: Any, parts: list[str]) -> bool:
    """Most servers give the same value as text too, a list as one part each, and wrap all but objects in `result`."""
    forms: list[Any] = [parts, *parts]
    with suppress(ValueError, RecursionError):
        values = [json.loads(part) for part in parts]
        forms += [values, *values]
    return bool(parts) and any(structured in (form, {"result": form}) for form in forms)
