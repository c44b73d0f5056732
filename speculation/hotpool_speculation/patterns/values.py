"""The values in a text or a JSON document, each with a place that says nothing of what it is."""

import calendar
import json
import math
import re
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from itertools import islice
from typing import Any, NamedTuple

_MOST_VALUES, _LONGEST_TEXT, _LONGEST_JSON, _LONGEST_VALUE, _DEEPEST = 400, 8000, 200_000, 300, 6
_MONTHS = [name[:3].lower() for name in calendar.month_name[1:]]
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th)?"
_DATE = re.compile(rf"\b(?:{_MONTH} (?:the )?{_DAY}|{_DAY} (?:of )?{_MONTH})\b(?:,? (\d{{4}}))?", re.IGNORECASE)
_WORD = re.compile(r"[#/]?\w+(?:(?:[-.@/+]|:/{0,2})\w+)*")
_NAME = re.compile(r"(?<![.!?] )(?<!^)\b[A-Z][a-z]+(?: [A-Z][a-z]+)+")
_QUOTED = re.compile(r"[\"“`]([^\"”`\n]+)[\"”`]")
_FIELD = re.compile(r"[a-z_][A-Za-z_]{0,39}")


class Value(NamedTuple):
    place: str  # a path in JSON, or a shape in text
    value: Any
    indices: tuple[int, ...] = ()  # one for each `*` in the path


def in_document(text: str, year: int) -> list[Value]:
    with suppress(ValueError, RecursionError):
        if len(text) < _LONGEST_JSON and text.lstrip().startswith(("{", "[", '"')):
            return in_json(json.loads(text, parse_constant=_finite, parse_float=_finite))
    return in_text(text, year)


def in_json(document: Any) -> list[Value]:
    return list(islice(_walk(document, "$", (), 0), _MOST_VALUES))


def in_text(text: str, year: int) -> list[Value]:
    """`year` is for dates that name none."""
    text = text[:_LONGEST_TEXT]
    values = [Value("whole", text.strip())] if len(text) <= _LONGEST_VALUE else []
    values += [Value("quoted", found[1]) for found in _QUOTED.finditer(text)]
    values += [Value("name", found[0]) for found in _NAME.finditer(text)]
    for found in _DATE.finditer(text):
        with suppress(ValueError):
            month = 1 + _MONTHS.index((found[1] or found[4]).lower())
            values.append(Value("9-9-9", date(int(found[5] or year), month, int(found[2] or found[3])).isoformat()))
    for found in islice(_WORD.finditer(text), 4 * _MOST_VALUES):
        if len(word := found[0]) <= _LONGEST_VALUE:
            opens_sentence = text[max(0, found.start() - 2) : found.start()].strip() in ("", ".", "!", "?")
            values.append(
                Value("first word" if opens_sentence and word.istitle() and word.isalpha() else _shape(word), word)
            )
            values += [Value("number", int(word))] if word.isascii() and word.isdecimal() and len(word) < 16 else []
    return list(dict.fromkeys(values))


def fingerprint(key: str) -> str:
    """A key may be somebody's name. Sixteen bits tell it from its siblings, and cannot give it back."""
    return f"{zlib.crc32(key.encode(errors='replace')) & 0xFFFF:04x}"


def _finite(text: str) -> float | None:
    return number if math.isfinite(number := float(text)) else None


def _shape(word: str) -> str:
    def part(found: re.Match[str]) -> str:
        text = found[0]
        if len(text) == len(word) and (text.isupper() or text.isdecimal()):
            return f"{'9' if text.isdecimal() else 'X'}{{{len(text)}}}"
        if text.isdecimal():
            return "9"
        return "X" if text.isupper() else "m" if not text.isalpha() else "Aa" if text.istitle() else "a"

    return re.sub(r"[^\W_]+", part, word)[:40]


def _walk(node: Any, path: str, indices: tuple[int, ...], depth: int) -> Iterator[Value]:
    if depth > _DEEPEST:
        return
    if isinstance(node, list):
        if 0 < len(node) <= 20 and not any(isinstance(item, dict | list) for item in node):
            yield Value(path, node, indices)
        for index, item in enumerate(node):
            yield from _walk(item, f"{path}.*", (*indices, index), depth + 1)
    elif isinstance(node, dict):
        keyed_by_data = _is_keyed_by_data(node)
        for index, (key, item) in enumerate(node.items()):
            if keyed_by_data or not _FIELD.fullmatch(key):
                yield Value(f"{path}.*key", key, (*indices, index))
                yield from _walk(item, f"{path}.*", (*indices, index), depth + 1)
            else:
                yield from _walk(item, f"{path}.{fingerprint(key)}", indices, depth + 1)
    elif node is not None and not (isinstance(node, str) and len(node) > _LONGEST_VALUE):
        yield Value(path, node, indices)


def _is_keyed_by_data(node: dict[str, Any]) -> bool:
    """Records of one form, under keys, are a list in all but name."""
    records = [item.keys() for item in node.values() if isinstance(item, dict)]
    return len(records) == len(node) > 1 and all(keys == records[0] for keys in records)
