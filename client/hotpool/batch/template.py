"""Turns a record into a prompt."""

import json
import re
from collections.abc import Collection, Mapping
from typing import Any

from hotpool_core.settings.values import nearest
from hotpool_core.textfiles import BadFile, column_key

# Only what looks like a name, so that an example of JSON in a prompt needs no escaping.
_PLACE = re.compile(r"\{\{([^{}\"':\n]+)\}\}|\{(\s*\w[^{}\"':\n]*)\}")
_USUAL_COLUMNS = ("prompt", "text", "input", "question")
WANTED_WITHOUT_TEMPLATE = f"a column named {', '.join(_USUAL_COLUMNS)}; or give --template '{{column}}'"


class Template:
    """`{column}` stands for that column's text, and `{{column}}` for itself. Without a text, it is the usual column."""

    def __init__(self, text: str | None) -> None:
        self._text = text
        self.columns = [column_key(found[2]) for found in _PLACE.finditer(text or "") if found[2]]

    def fits(self, columns: Collection[str]) -> bool:
        if self._text is None:
            return any(name in columns for name in _USUAL_COLUMNS)
        return all(name in columns for name in self.columns)

    def fill(self, record: Mapping[str, Any]) -> str:
        if self._text is None:
            if not (name := next((name for name in _USUAL_COLUMNS if name in record), None)):
                raise BadFile(f"This record needs {WANTED_WITHOUT_TEMPLATE}.")
            return _text_of(record, name)
        return _PLACE.sub(
            lambda found: f"{{{found[1]}}}" if found[1] else _text_of(record, column_key(found[2])), self._text
        )


def _text_of(record: Mapping[str, Any], name: str) -> str:
    if name not in record:
        raise BadFile(f"This record has no `{name}`. {nearest(name, record)}")
    value = record[name]
    if isinstance(value, str):
        return value.replace("\r\n", "\n")
    return "" if value is None else json.dumps(value, ensure_ascii=False)
