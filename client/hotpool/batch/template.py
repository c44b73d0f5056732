"""Turns a record into a prompt."""

import re
from collections.abc import Collection, Mapping
from typing import Any

from hotpool.batch.records import as_text
from hotpool_core.settings.values import nearest
from hotpool_core.tables import column_key
from hotpool_core.textfiles import BadFile

_PLACE = re.compile(r"\{\{([^{}\"\n]+)\}\}|\{([^{}\n]+)\}")
# Anything else in braces is filled only if there is such a column, so an example of JSON needs no escaping.
_SURELY_A_COLUMN = re.compile(r"\s*\w[^\"':]*")
USUAL_COLUMNS = ("prompt", "text", "input", "question")
WANTED_WITHOUT_TEMPLATE = f"a column named {', '.join(USUAL_COLUMNS)}; or give --template '{{column}}'"


class Template:
    """`{column}` stands for that column's text, and `{{column}}` for itself. Without a text, it is the usual column."""

    def __init__(self, text: str | None) -> None:
        self._text = text
        self.places = [found[2] for found in _PLACE.finditer(text or "") if found[2]]
        self.columns = [column_key(place) for place in self.places if _SURELY_A_COLUMN.fullmatch(place)]

    def fits(self, columns: Collection[str]) -> bool:
        if self._text is None:
            return any(name in columns for name in USUAL_COLUMNS)
        named = self.columns or [name for name in map(column_key, self.places) if name in columns]
        return bool(named) and all(name in columns for name in named)

    def fill(self, record: Mapping[str, Any], *, beside_an_image: bool = False) -> str:
        if self._text is None and beside_an_image:
            return ""
        if self._text is None:
            if not (name := next((name for name in USUAL_COLUMNS if name in record), None)):
                raise BadFile(f"This record needs {WANTED_WITHOUT_TEMPLATE}.")
            return _text_of(record, name)

        def filled(found: re.Match[str]) -> str:
            if found[1]:
                return f"{{{found[1]}}}"
            name = column_key(found[2])
            return _text_of(record, name) if name in record or name in self.columns else found[0]

        prompt = _PLACE.sub(filled, self._text)
        if beside_an_image:
            return prompt
        if self.columns and not any(_text_of(record, name).strip() for name in self.columns):
            raise BadFile("This record is empty in every column that the prompt uses.")
        if not self.columns and not any(column_key(place) in record for place in self.places):
            raise BadFile("--template names none of this record's columns, so every prompt would be the same.")
        return prompt


def _text_of(record: Mapping[str, Any], name: str) -> str:
    if name not in record:
        raise BadFile(f"This record has no `{name}`. {nearest(name, record)}")
    return as_text(record[name]).replace("\r\n", "\n")
