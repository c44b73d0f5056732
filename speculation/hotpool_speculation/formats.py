"""The fields that bind an answer to a format. An engine applies them to every token, so the model can call no tool."""

from collections.abc import Callable

_FIELDS = ("response_format", "structured_outputs", "guided_json", "guided_regex", "guided_choice", "guided_grammar")
_FREE = {"type": "text"}


def binding_fields(value_of: Callable[[str], object]) -> list[str]:
    """Those that a chat or a response has."""
    text = value_of("text")
    values = {name: value_of(name) for name in _FIELDS} | {"text": isinstance(text, dict) and text.get("format")}
    return [name for name, value in values.items() if value and value != _FREE]
