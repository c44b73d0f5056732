"""A JSON Schema for the answers: what the model is told, whether an answer obeys, and the columns that it gives."""

import json
from datetime import date, datetime
from typing import Any

import jsonschema_rs
import msgspec

from hotpool.batch.records import INTEGERS, Column, Kind, as_text
from hotpool_core.errors import HotpoolError

_LARGEST = 256 << 10  # characters
_DEEPEST, _MOST_FIELDS = 8, 2000  # what lies deeper is kept as JSON text
_SIMPLE = {"string": "text", "integer": "integer", "number": "number", "boolean": "boolean"}
_FORMATS = {"date": "date", "date-time": "instant"}
_OF_VALUES = {str: "text", int: "integer", float: "number", bool: "boolean"}
_SAYS_SOMETHING = {"type", "properties", "enum", "$ref", "anyOf", "oneOf", "allOf"}


class BadAnswer(Exception):
    pass


class Schema:
    def __init__(self, given: Any) -> None:
        """It may be wrapped, as in a request's `response_format`."""
        for wrapper in ("json_schema", "schema"):
            if isinstance(given, dict) and isinstance(given.get(wrapper), dict):
                given = given[wrapper]
        if not isinstance(given, dict) or _SAYS_SOMETHING.isdisjoint(given):
            example = '{"type": "object", "properties": {"year": {"type": "integer"}}}'
            raise HotpoolError(f"The schema must be a JSON Schema, such as {example}.")
        self.json: dict[str, Any] = given
        try:
            if len(text := json.dumps(given, ensure_ascii=False)) > _LARGEST:
                raise HotpoolError(f"The schema is over {_LARGEST:,} characters long.")
            self._validator = jsonschema_rs.validator_for(given, validate_formats=True, retriever=_refuse_to_fetch)
        except (ValueError, TypeError, RecursionError) as error:
            raise HotpoolError(_fault_in_schema(error)) from None
        # An engine forces the answer into this shape, but does not show the model what the fields mean.
        self.instruction = f"Answer in JSON that follows this schema: {text}"
        self._fields_left = _MOST_FIELDS
        self._kind = self._kind_of(given, 0)
        fields = self._kind if isinstance(self._kind, dict) else {"answer": self._kind}
        self.columns = [Column(name, kind) for name, kind in fields.items()]

    def cells_of(self, answer: Any) -> list[Any]:
        """One for each column. Raises `BadAnswer`."""
        try:
            self._validator.validate(value := msgspec.json.decode(answer))
            typed = _typed(value, self._kind)
        except jsonschema_rs.ValidationError as error:
            where = ".".join(map(str, error.instance_path))
            raise BadAnswer(
                f"The answer breaks the schema{where and f' at `{where}`'}: {error.message[:300]}."
            ) from None
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise BadAnswer(f"The answer breaks the schema ({error}). It begins: {as_text(answer)[:200]}") from None
        return [(typed or {}).get(name) for name in self._kind] if isinstance(self._kind, dict) else [typed]

    def _kind_of(self, part: Any, depth: int) -> Kind:
        self._fields_left -= 1
        if not isinstance(part, dict) or depth > _DEEPEST or self._fields_left < 0:
            return "text"
        if "$ref" in part:
            return self._kind_of(self._referred_to(part["$ref"]), depth + 1)
        ways = [way for key in ("anyOf", "oneOf", "allOf") for way in part.get(key, ()) if way != {"type": "null"}]
        if ways and part.keys().isdisjoint(("type", "properties")):
            return _one_of([self._kind_of(way, depth + 1) for way in ways])
        stated = part.get("type", "object" if "properties" in part else [])
        if not (types := [each for each in (stated if isinstance(stated, list) else [stated]) if each != "null"]):
            values = part.get("enum", [part.get("const")])
            return _one_of([_OF_VALUES.get(type(value), "text") for value in values if value is not None])
        if types == ["array"]:
            return [self._kind_of(None if "prefixItems" in part else part.get("items"), depth + 1)]
        if types == ["object"] and part.get("properties"):
            return {name: self._kind_of(field, depth + 1) for name, field in part["properties"].items()}
        if types == ["string"]:
            return _FORMATS.get(part.get("format", ""), "text")
        return _one_of([_SIMPLE.get(each, "text") for each in types])

    def _referred_to(self, reference: str) -> Any:
        part: Any = self.json
        for name in reference.split("/")[1:]:
            part = part.get(name.replace("~1", "/").replace("~0", "~")) if isinstance(part, dict) else None
        return part if reference.startswith("#/") else None


def _fault_in_schema(error: Exception) -> str:
    path = error.instance_path if isinstance(error, jsonschema_rs.ValidationError) else []
    where, problem = ".".join(map(str, path))[:300], str(error).splitlines()[0][:300]
    if path[-1:] == ["type"] and "anyOf" in problem:
        problem = "a type is string, integer, number, boolean, array, object or null, each in quotes"
    return f"The schema is not valid{where and f' at `{where}`'}: {problem}."


def _refuse_to_fetch(address: str) -> Any:
    raise ValueError("a `$ref` must stay within the schema")


def _one_of(kinds: list[Kind]) -> Kind:
    if kinds and all(kind == kinds[0] for kind in kinds):
        return kinds[0]
    return "number" if kinds and all(kind in ("integer", "number") for kind in kinds) else "text"


def _typed(value: Any, kind: Kind) -> Any:
    if value is None:
        return None
    if isinstance(kind, dict):
        return {name: _typed(value.get(name), each) for name, each in kind.items()}
    if isinstance(kind, list):
        return [_typed(each, kind[0]) for each in value]
    if kind == "integer" and int(value) not in INTEGERS:
        raise ValueError("a number is too large for its column")
    return _CONVERTERS[kind](value)


_CONVERTERS: dict[str, Any] = {"text": as_text, "integer": int, "number": float, "boolean": bool}
_CONVERTERS |= {"date": date.fromisoformat, "instant": lambda text: datetime.fromisoformat(text.upper())}
