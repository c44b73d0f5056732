"""A record as a reader gives it, and the types of columns."""

import json
from collections.abc import Callable, Mapping
from datetime import date, datetime
from typing import Any, NamedTuple, TypeAlias

import msgspec

from hotpool_core.textfiles import BadFile

# A name such as `integer`, a list of one kind, or an object's fields. Parquet's own types have names too.
Kind: TypeAlias = "str | list[Kind] | dict[str, Kind]"
_KINDS = {
    str: "text",
    int: "integer",
    float: "number",
    bool: "boolean",
    bytes: "bytes",
    date: "date",
    datetime: "datetime",
}
INTEGERS = range(-(1 << 63), 1 << 63)


class Column(NamedTuple):
    name: str
    kind: Any  # a `Kind`
    has_gaps: bool = True


class Unanswerable(BadFile):
    """A record that fails by itself, and does not hold up the others: nobody could mend a scan or a long book."""


class Record(msgspec.Struct):
    file: str
    row: str  # such as `line 7`. A document has none
    values: dict[str, Any]  # by their columns' names, as those were written
    problem: str | None = None
    kinds: Mapping[str, str] = {}  # where the file states them
    request: str | None = None  # if it is a line in OpenAI's format
    load: Callable[["Record"], None] | None = None  # a document is read only if it is needed
    image: str | None = None  # a `data:` URL
    remark: str | None = None  # what its user should know, such as `PDFs with a page that has no text`

    @property
    def place(self) -> str:
        return f"{self.file}, {self.row}" if self.row else self.file


def kind_of(value: Any) -> str:
    if (isinstance(value, datetime) and value.tzinfo) or (isinstance(value, int) and value not in INTEGERS):
        return "text"
    return _KINDS.get(type(value), "text")


def common_kind(kinds: set[str]) -> str:
    if len(kinds) == 1:
        return next(iter(kinds))
    return "number" if kinds == {"integer", "number"} else "datetime" if kinds == {"date", "datetime"} else "text"


def as_text(value: Any) -> str:
    """For a prompt, or a cell that has no types."""
    if isinstance(value, str):
        return value
    if isinstance(value, float):
        return "" if value != value else repr(value)  # the first is NaN, which tables use for a gap
    value = plain(value)
    return "" if value is None else value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def plain(value: Any) -> Any:
    """As JSON could hold it."""
    return msgspec.to_builtins(value, enc_hook=_from_numpy, str_keys=True)


def _from_numpy(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)
