"""What a table needs beside the answers: the schema, the kept columns, and the records that were never sent.

It is stored at the service with the run, so that any machine can download the table. The format is gzip around
MessagePack values, each after its length in four bytes: a `Layout`, and then a `Row` for each record.
"""

import gzip
import io
import shutil
import tempfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import date, datetime
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from hotpool.batch.inputs import Item, printable
from hotpool.batch.options import Options, Wanted, key_of
from hotpool.batch.records import Column, Unanswerable, as_text, common_kind, kind_of
from hotpool_core.errors import HotpoolError
from hotpool_core.settings.values import nearest
from hotpool_core.tables import MOST_COLUMNS

Value = TypeVar("Value")

_LARGEST_ROW = 256 << 20
_TIMES: dict[str, Callable[[str], date]] = {"date": date.fromisoformat, "datetime": datetime.fromisoformat}
_DAMAGED = "The file with this batch's kept columns is damaged. Delete it, to download the answers without them."


class Layout(msgspec.Struct, omit_defaults=True):
    kept: list[Column] = []
    id_is_kept: bool = False
    schema: dict[str, Any] | None = None


class Row(msgspec.Struct, array_like=True, gc=False):
    custom_id: str
    kept: list[Any]  # columns that first appear later are left off
    is_structured: bool = False
    error: dict[str, str] | None = None


class RowsWriter:
    def __init__(self, options: Options) -> None:
        self._options = options
        self._wanted = Wanted(options)
        self._is_needed = bool(options.keep) or options.schema is not None
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._packed = io.BufferedWriter(gzip.GzipFile("", "wb", 1, self._spool, mtime=0))
        self._names: dict[str, str] = {}  # by column, as each was first written
        self._kinds: dict[str, set[str]] = {}
        self._filled: Counter[str] = Counter()
        self._rows = 0
        self._other_names: list[str] = []

    @property
    def size(self) -> int:
        return self._spool.tell()

    def add(self, item: Item) -> None:
        record, error = item.record, None
        if item.failure:
            code = "unanswerable" if isinstance(item.failure, Unanswerable) else "bad_record"
            error = {"code": code, "message": f"{printable(record.place)}: {item.failure}"}
        row = Row(item.custom_id, self._kept_of(item), bool(item.request and item.request.is_structured), error)
        self._is_needed |= bool(error) or row.is_structured
        self._rows += 1
        try:
            _write(self._packed, row)
        except (UnicodeEncodeError, OverflowError):
            row.kept = list(map(_storable, row.kept))
            _write(self._packed, row)

    def finish(self, path: Path) -> bool:
        """Returns whether there was anything to write."""
        if missing := [column for column in self._wanted.kept if column not in self._names]:
            raise HotpoolError(f"No record has `{missing[0]}`, to keep. {nearest(missing[0], self._other_names)}")
        self._packed.close()
        if self._is_needed:
            kept = [
                Column(name, common_kind(self._kinds[column]), self._filled[column] < self._rows)
                for column, name in self._names.items()
            ]
            with path.open("wb") as file:
                with gzip.GzipFile("", "wb", fileobj=file, mtime=0) as packed:
                    _write(packed, Layout(kept, "id" in self._names and self._wanted.id == "id", self._options.schema))
                self._spool.seek(0)
                shutil.copyfileobj(self._spool, file)
        return self._is_needed

    def close(self) -> None:
        self._packed.close()
        self._spool.close()

    def _kept_of(self, item: Item) -> list[Any]:
        if not self._options.keep:
            return []
        values, stated = {}, item.record.kinds
        self._other_names = self._other_names or list(item.record.values)
        for name, value in item.record.values.items():
            if self._wanted.keeps(column := key_of(name)):
                if column not in self._names:
                    self._add_column(column, name)
                if value is not None or name in stated:
                    self._kinds[column].add(stated.get(name) or kind_of(value))
                self._filled[column] += value is not None
                values[column] = value
        return [values.get(column) for column in self._names]

    def _add_column(self, column: str, name: str) -> None:
        if len(self._names) == MOST_COLUMNS:
            raise HotpoolError(f"At most {MOST_COLUMNS:,} columns can be kept.")
        self._names[column], self._kinds[column] = name, set()


def _storable(value: Any) -> Any:
    """As text, if it has a number of over 64 bits, or is the name of a file in some old encoding."""
    try:
        msgspec.msgpack.encode(value)
    except (UnicodeEncodeError, OverflowError):
        return as_text(value).encode(errors="backslashreplace").decode()
    return value


def _write(file: Any, value: Layout | Row) -> None:
    packed = msgspec.msgpack.encode(value)
    file.write(len(packed).to_bytes(4) + packed)


def read_rows(file: IO[bytes]) -> tuple[Layout, Iterator[Row]]:
    values = _values_in(file)
    layout = _decoded(next(values, b""), Layout)
    times = [(place, _TIMES[column.kind]) for place, column in enumerate(layout.kept) if str(column.kind) in _TIMES]

    def rows() -> Iterator[Row]:
        for value in values:
            row = _decoded(value, Row)
            row.kept += [None] * (len(layout.kept) - len(row.kept))
            for place, parse in times:
                row.kept[place] = row.kept[place] and parse(row.kept[place])
            yield row

    return layout, rows()


def _values_in(file: IO[bytes]) -> Iterator[bytes]:
    try:
        with gzip.GzipFile(fileobj=file) as unpacked:
            while size := int.from_bytes(unpacked.read(4)):
                yield unpacked.read(min(size, _LARGEST_ROW))
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise HotpoolError(_DAMAGED) from None


def _decoded(packed: bytes, kind: type[Value]) -> Value:
    try:
        return msgspec.msgpack.decode(packed, type=kind)
    except msgspec.DecodeError:
        raise HotpoolError(_DAMAGED) from None
