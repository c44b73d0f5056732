"""The values in a text or a JSON document, each with a place that says nothing of what it is."""

import calendar
import json
import math
import re
import zlib
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, timedelta
from itertools import islice, permutations
from typing import Any, NamedTuple

NEAR = " ~"  # in a place, before how its value differs from one that was seen

_MOST_VALUES, _LONGEST_TEXT, _LONGEST_JSON, _LONGEST_VALUE, _DEEPEST = 400, 8000, 200_000, 300, 6
_MANY_KEYS, _FEW_NUMBERS = 8, 4
_MONTHS = [name[:3].lower() for name in calendar.month_name[1:]]
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DAY = r"(\d\d?)(?:st|nd|rd|th)?"
_DATE = re.compile(rf"\b(?:{_MONTH} (?:the )?{_DAY}|{_DAY} (?:of )?{_MONTH})\b(?:,? (\d{{4}}))?", re.IGNORECASE)
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")
_WORD = re.compile(r"[#/]?\w+(?:(?:[-.@/+]|:/{0,2})\w+)*")
_NAME = re.compile(r"(?<![.!?] )(?<!^)\b[A-Z][a-z]+(?: [A-Z][a-z]+)+")
_QUOTED = re.compile(r"[\"“`]([^\"”`\n]+)[\"”`]")
_RUN = re.compile(r"[^\W_]+")


class Value(NamedTuple):
    place: str  # a path in JSON, or a shape in text
    value: Any
    indices: tuple[int, ...] = ()  # in JSON: one for each `*` in the path
    offset: int = 0  # in text: how many words come before it
    beside: tuple[str, ...] = ()  # in JSON: the texts of the same record


def in_document(text: str, year: int) -> list[Value]:
    return in_text(text, year) if (document := _decoded(text)) is None else in_json(document)


def in_json(document: Any) -> list[Value]:
    values = list(islice(_walk(document, "$", (), (), 0), _MOST_VALUES))
    return [*values, *_days_around(values), *_next_pages(values)]


def in_text(text: str, year: int) -> list[Value]:
    """`year` is for dates that name none."""
    text = text[:_LONGEST_TEXT]
    values = [Value("whole", text.strip())] if len(text) <= _LONGEST_VALUE else []

    def offset(found: re.Match[str]) -> int:
        return text.count(" ", 0, found.start())

    values += [Value("quoted", found[1], offset=offset(found)) for found in _QUOTED.finditer(text)]
    values += [Value("name", found[0], offset=offset(found)) for found in _NAME.finditer(text)]
    for found in _DATE.finditer(text):
        with suppress(ValueError):
            month = 1 + _MONTHS.index((found[1] or found[4]).lower())
            day = date(int(found[5] or year), month, int(found[2] or found[3]))
            values.append(Value("9-9-9", day.isoformat(), offset=offset(found)))
    for count, found in enumerate(islice(_WORD.finditer(text), 4 * _MOST_VALUES)):
        if len(word := found[0]) <= _LONGEST_VALUE:
            opens_sentence = text[max(0, found.start() - 2) : found.start()].strip() in ("", ".", "!", "?")
            shape = "first word" if opens_sentence and word.istitle() and word.isalpha() else _shape(word)
            values.append(Value(shape, word, offset=count))
            values += () if word.isalpha() else _spellings(values[-1])
    return [*values, *_days_around(values)]


def words_of(text: str) -> frozenset[str]:
    """In a form in which a person's wording meets a record's."""
    return frozenset(word.removesuffix("s") for word in _RUN.findall(text[:_LONGEST_TEXT].lower()))


def fingerprint(key: str) -> str:
    """A key may be somebody's name. Sixteen bits tell it from its siblings, and cannot give it back."""
    return f"{zlib.crc32(key.encode(errors='replace')) & 0xFFFF:04x}"


def _spellings(seen: Value) -> Iterator[Value]:
    """What a model makes of a word that is not plain: a number, an id with or without its sign, a name."""
    word = seen.value
    if word.isascii() and word.isdecimal() and len(word) < 16:
        yield seen._replace(place="number", value=int(word))
    if word.removeprefix("#").isalnum():
        yield seen._replace(place=f"{seen.place}{NEAR}#", value=word[1:] if word[0] == "#" else f"#{word}")
    else:
        for number, part in enumerate(_RUN.findall(word)[:2]):
            if part.isalpha() and part.islower():
                yield Value(f"{seen.place}{NEAR}part {number}", part.title(), offset=seen.offset + number)


def _days_around(values: Sequence[Value]) -> Iterator[Value]:
    for seen in values:
        if isinstance(seen.value, str) and _ISO_DATE.fullmatch(seen.value):
            for days in (1, -1):
                with suppress(ValueError, OverflowError):
                    day = date.fromisoformat(seen.value) + timedelta(days)
                    yield seen._replace(place=f"{seen.place}{NEAR}{days:+}", value=day.isoformat())


def _next_pages(values: Sequence[Value]) -> Iterator[Value]:
    """A page's number and one, or an offset and the size of a page. Neither stands in a list."""
    numbers = [seen for seen in values if type(seen.value) is int and not seen.indices][:_FEW_NUMBERS]
    yield from (Value(f"{seen.place}{NEAR}+1", seen.value + 1) for seen in numbers)
    for seen, step in permutations(numbers, 2):
        yield Value(f"{seen.place}{NEAR}+{step.place}", seen.value + step.value)


def _decoded(text: str) -> Any:
    with suppress(ValueError, RecursionError):
        if len(text) < _LONGEST_JSON and text.lstrip().startswith(("{", "[", '"')):
            return json.loads(text, parse_constant=_finite, parse_float=_finite)
    return None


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

    return "a" if word.isalpha() and word.islower() else _RUN.sub(part, word)[:40]


def _walk(node: Any, path: str, indices: tuple[int, ...], beside: tuple[str, ...], depth: int) -> Iterator[Value]:
    if depth > _DEEPEST:
        return
    if isinstance(node, list):
        if 0 < len(node) <= 20 and not any(isinstance(item, dict | list) for item in node):
            yield Value(path, node, indices)
        for index, item in enumerate(node):
            yield from _walk(item, f"{path}.*", (*indices, index), (), depth + 1)
    elif isinstance(node, dict) and _is_keyed_by_data(node):
        for index, (key, item) in enumerate(node.items()):
            yield Value(f"{path}.*key", key, (*indices, index))
            yield from _walk(item, f"{path}.*", (*indices, index), (key,), depth + 1)
    elif isinstance(node, dict):
        texts = tuple(item for item in node.values() if isinstance(item, str) and len(item) <= _LONGEST_VALUE)
        for index, (key, item) in enumerate(node.items()):
            if depth:  # it may be data for all that. At the top, it is a call's or a result's own field
                yield Value(f"{path}.*key", key, (*indices, index))
            yield from _walk(item, f"{path}.{fingerprint(key)}", indices, texts[:_MANY_KEYS], depth + 1)
    elif isinstance(node, str) and isinstance(inner := _decoded(node), dict | list):  # as in MCP's content
        yield from _walk(inner, path, indices, (), depth + 1)
    elif node is not None and not (isinstance(node, str) and len(node) > _LONGEST_VALUE):
        yield Value(path, node, indices, beside=beside)


def _is_keyed_by_data(node: dict[str, Any]) -> bool:
    """Whether it is a list in all but name, judged by its values alone."""
    items = list(node.values())
    if all(isinstance(item, dict) for item in items):
        of_one_form = len(items) > 1 and all(item.keys() == items[0].keys() for item in items)
        return of_one_form or all(key in item.values() for key, item in node.items())
    forms = {_shape(item[:_LONGEST_VALUE]) if isinstance(item, str) else type(item) for item in items[: 4 * _MANY_KEYS]}
    return len(items) > _MANY_KEYS and len(forms) == 1
