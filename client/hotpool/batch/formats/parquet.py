"""Reads and writes Parquet.

On their way through, values are plain ones that JSON could hold. A time or a decimal is text, which Arrow turns back
exactly. Its column's `Kind` is the Arrow type, serialised.
"""

import base64
import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from decimal import Decimal
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from hotpool.batch.disks import InputFile
from hotpool.batch.formats import parsing
from hotpool.batch.options import Options, Wanted
from hotpool.batch.records import Column, Kind, Record, as_text
from hotpool_core.errors import HotpoolError
from hotpool_core.tables import Header, column_key
from hotpool_core.textfiles import BadFile

_ROWS_AT_ONCE = 128  # few, since each may be a whole paper
_GROUP_BYTES = 16 << 20
_ARROW = "arrow:"
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_TYPES = {
    "text": pa.string(),
    "integer": pa.int64(),
    "number": pa.float64(),
    "boolean": pa.bool_(),
    "bytes": pa.binary(),
    "date": pa.date32(),
    "datetime": pa.timestamp("us"),
    "instant": pa.timestamp("us", "UTC"),
}


def read(file: InputFile, options: Options, wanted: Wanted) -> Iterator[Record]:
    with file.open() as raw, parsing("a Parquet file"):
        table, number = pq.ParquetFile(raw, buffer_size=1 << 20, pre_buffer=False), 0
        indexes = _counted_indexes(table)
        header = Header(0, [*table.schema_arrow.names, *indexes])
        is_chat = options.template is None and {"messages", *wanted.required} <= set(header.columns)
        if not (is_chat or wanted.is_header(header.columns)):
            raise BadFile(f"It needs {wanted}. Its columns are: {', '.join(header.names)[:500]}")
        header.require_once(wanted)
        fields = [field for field in table.schema_arrow if column_key(field.name) in wanted]
        if period := next(filter(_is_period, fields), None):
            raise BadFile(f"`{period.name}` has pandas periods, which only pandas can read. Save it with .astype(str).")
        stored = [field.name for field in fields]
        indexes = {name: index for name, index in indexes.items() if column_key(name) in wanted}
        kinds = {field.name: _kind_of(field.type) for field in fields} | dict.fromkeys(indexes, _kind_of(pa.int64()))
        for page in table.iter_batches(_ROWS_AT_ONCE, columns=stored, use_threads=False):
            counted = [index[number : number + len(page)] for index in indexes.values()]
            for cells in zip(*(_as_plain(page[name]) for name in stored), *counted, strict=True):
                yield Record(
                    file.path, f"row {(number := number + 1)}", dict(zip(kinds, cells, strict=True)), kinds=kinds
                )


def _counted_indexes(table: pq.ParquetFile) -> dict[str, range]:
    """pandas stores an index such as 101, 102, 103 as its ends, and not as a column. One with a name is data."""
    found = {}
    for index in (table.schema_arrow.pandas_metadata or {}).get("index_columns", ()):
        if isinstance(index, dict) and index.get("name") not in (None, *table.schema_arrow.names):
            found[str(index["name"])] = range(index["start"], index["stop"], index["step"])
    return {name: index for name, index in found.items() if len(index) == table.metadata.num_rows}


def _is_period(field: pa.Field) -> bool:
    """January 2024 is stored as 648. Arrow knows the type only once pandas has told it."""
    name = getattr(field.type, "extension_name", (field.metadata or {}).get(b"ARROW:extension:name"))
    return name in ("pandas.period", b"pandas.period")


def write(file: IO[bytes], columns: Sequence[Column], rows: Iterable[Sequence[Any]]) -> None:
    schema = pa.schema([(column.name, _type_of(column.kind)) for column in columns])
    schema = schema.with_metadata({"pandas": _for_pandas(schema, columns)})
    with pq.ParquetWriter(file, schema, compression="zstd") as writer:
        group, size, rows = [], 0, iter(rows)
        while page := list(itertools.islice(rows, 8 * _ROWS_AT_ONCE)):
            cells = zip(*page, strict=True)
            group.append(pa.record_batch(list(map(_as_array, cells, columns, schema.types)), schema=schema))
            if (size := size + group[-1].nbytes) > _GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.Table.from_batches(group))


def _kind_of(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):  # its order would not survive
        kind = pa.dictionary(pa.int32(), kind.value_type)
    return _ARROW + base64.b64encode(pa.schema([("", kind)]).serialize()).decode()


def _type_of(kind: Kind) -> pa.DataType:
    if isinstance(kind, list):
        return pa.list_(_type_of(kind[0]))
    if isinstance(kind, dict):
        return pa.struct({name: _type_of(each) for name, each in kind.items()})
    return _TYPES.get(kind) or pa.ipc.read_schema(pa.py_buffer(base64.b64decode(kind.removeprefix(_ARROW)))).types[0]


def _plain_type(kind: pa.DataType, *, nested: bool = False) -> pa.DataType:
    types = pa.types
    if isinstance(kind, pa.BaseExtensionType):
        return _plain_type(kind.storage_type, nested=nested)
    if types.is_dictionary(kind):
        return _plain_type(kind.value_type, nested=nested)
    if types.is_struct(kind):
        return pa.struct({field.name: _plain_type(field.type, nested=True) for field in kind})
    if types.is_map(kind):
        return pa.list_(_plain_type(pa.struct({"key": kind.key_type, "value": kind.item_type})))
    if types.is_nested(kind):
        return pa.list_(_plain_type(kind.value_type, nested=True))
    if types.is_duration(kind) or (types.is_time(kind) and nested):
        return pa.int64() if kind.bit_width == 64 else pa.int32()
    return pa.string() if types.is_temporal(kind) or types.is_decimal(kind) else kind


def _as_plain(array: pa.Array) -> list[Any]:
    plain = array.cast(_plain_type(array.type))
    if pa.types.is_duration(array.type):  # as a bare number, it would not show its unit
        unit = _PER_SECOND[array.type.unit]
        return [None if count is None else f"{Decimal(count) / unit:f} s" for count in plain.to_pylist()]
    if pa.types.is_timestamp(array.type) or pa.types.is_time(array.type):
        plain = pc.replace_substring_regex(plain, r"\.0+($|[Z+-])", r"\1")
    elif pa.types.is_float32(array.type):  # or 0.1 would become 0.10000000149
        plain = plain.cast(pa.string()).cast(pa.float64())
    return plain.to_pylist()  # type: ignore[no-any-return]


def _as_array(values: Sequence[Any], column: Column, kind: pa.DataType) -> pa.Array:
    try:
        if column.kind == "text":
            return pa.array([None if value is None else as_text(value) for value in values], kind)
        if not str(column.kind).startswith(_ARROW):
            return pa.array(values, kind)
        if pa.types.is_time(kind):  # Arrow reads a time of day only after a date
            return (
                pa.array([value and f"1970-01-01 {value}" for value in values], pa.string())
                .cast("timestamp[ns]")
                .cast(kind)
            )
        if pa.types.is_duration(kind):
            unit = _PER_SECOND[kind.unit]
            return pa.array([value and int(Decimal(str(value).removesuffix(" s")) * unit) for value in values], kind)
        if pa.types.is_map(kind):
            return pa.array(values, pa.map_(_plain_type(kind.key_type), _plain_type(kind.item_type))).cast(kind)
        return pa.array(values, _plain_type(kind)).cast(kind)
    except (pa.ArrowException, TypeError, OverflowError) as error:
        raise HotpoolError(
            f"The column `{column.name}` does not fit one Parquet type ({error}). Write .jsonl."
        ) from None


def _for_pandas(schema: pa.Schema, columns: Sequence[Column]) -> str:
    """Without this, one failed row would turn a column's integers into floats, and its booleans into objects."""
    described = []
    for field, column in zip(schema, columns, strict=True):
        if column.has_gaps and (pa.types.is_integer(field.type) or pa.types.is_boolean(field.type)):
            nullable = str(field.type).replace("int", "Int").replace("uI", "UI").replace("bool", "boolean")
            names = {"name": field.name, "field_name": field.name}
            described.append(names | {"pandas_type": str(field.type), "numpy_type": nullable, "metadata": None})
    return json.dumps({"index_columns": [], "column_indexes": [], "columns": described})
