"""Reads CSV, TSV, JSON, JSON Lines and plain lines."""

import io
import itertools
import json
from collections.abc import Iterable, Iterator

import msgspec

from hotpool.batch.disks import InputFile
from hotpool.batch.options import Options, Wanted
from hotpool.batch.records import Record
from hotpool_core.batch_format import parse_object
from hotpool_core.tables import Table, column_key
from hotpool_core.textfiles import BadFile, lines_of

_FORMATS = {".csv": "csv", ".tsv": "tsv", ".tab": "tsv", ".json": "json", ".jsonl": "jsonl", ".ndjson": "jsonl"}
_LONGEST_LINE = _LARGEST_ARRAY = 256 << 20  # characters
_AS_LINES = "Write it as JSON Lines: `jq -c '.[]'` does that."


def read(file: InputFile, options: Options, wanted: Wanted) -> Iterator[Record]:
    with file.open() as raw:
        lines = lines_of(raw, options.encoding, longest=_LONGEST_LINE)
        start = [*itertools.islice(lines, 100)]
        first_line = next((line.strip() for line in start if line.strip()), "")
        kind, lines = options.format or _format_of(file, first_line, wanted), itertools.chain(start, lines)
        if kind == "json" and _is_one_value(first_line, start):
            yield from _array(file.path, lines, options)
        elif kind in ("json", "jsonl"):
            yield from (_object(file.path, f"line {number}", line, options) for number, line in _numbered(lines))
        elif kind == "text":
            yield from (Record(file.path, f"line {n}", {"text": line.rstrip("\r\n")}) for n, line in _numbered(lines))
        else:
            table = Table(lines, wanted.is_header, str(wanted), "\t" if kind == "tsv" else ",")
            table.header.require_once(wanted)
            read = [(place, name) for place, name in enumerate(table.header.names) if column_key(name) in wanted]
            for number, cells, problem in table.rows():
                yield Record(file.path, f"line {number}", {name: cells[place] for place, name in read}, problem)


def _format_of(file: InputFile, first_line: str, wanted: Wanted) -> str:
    """By the suffix. But a pipe has none, and Excel saves JSON Lines as .csv and a table as "Unicode Text"."""
    named = _FORMATS.get(file.suffix)
    if named in ("json", "jsonl") or first_line.startswith(('{"', '{ "', '[{"', '"{')):
        return "json"
    has_header = "\t" in first_line and wanted.template.fits(list(map(column_key, first_line.split("\t"))))
    return named or ("csv" if has_header or wanted.id or set(wanted.required) - {"text"} else "text")


def _is_one_value(first_line: str, start: Iterable[str]) -> bool:
    """Rather than one on each line. An array under a comment has one problem, and not one for each of its lines."""
    if first_line.startswith("{"):
        return first_line == "{"
    return first_line.startswith("[") or "[" in map(str.strip, start)


def _numbered(lines: Iterable[str]) -> Iterator[tuple[int, str]]:
    return ((number, line) for number, line in enumerate(lines, 1) if line.strip())


def _object(file: str, row: str, line: str, options: Options) -> Record:
    try:
        fields = parse_object(line)
        if (
            options.template is None
            and "body" in fields
            and not fields.keys().isdisjoint(("custom_id", "url", "method"))
        ):
            beside = {name: raw for name, raw in fields.items() if name != "body"}
            return Record(file, row, {name: msgspec.json.decode(raw) for name, raw in beside.items()}, request=line)
        return Record(file, row, {name: msgspec.json.decode(raw) for name, raw in fields.items()})
    except BadFile as error:
        return Record(file, row, {}, str(error))
    except (msgspec.DecodeError, RecursionError) as error:
        return Record(file, row, {}, f"This line cannot be read: {error}.")


def _array(file: str, lines: Iterable[str], options: Options) -> Iterator[Record]:
    whole = io.StringIO()
    for line in lines:
        if whole.write(line) and whole.tell() > _LARGEST_ARRAY:
            raise BadFile(f"A JSON array may have at most {_LARGEST_ARRAY:,} characters. {_AS_LINES}")
    try:
        items = json.loads(whole.getvalue())
    except json.JSONDecodeError as error:
        raise BadFile(f"This is neither a JSON array nor JSON Lines: {error.msg}.", error.lineno) from None
    except (ValueError, RecursionError) as error:
        raise BadFile(f"This JSON cannot be read: {error}.") from None
    if not isinstance(items, list):
        raise BadFile("This is one JSON object. It must be an array of records, or have one record on each line.")
    whole.close()
    for number, item in enumerate(items, 1):
        yield _object(file, f"record {number}", json.dumps({"text": item} if isinstance(item, str) else item), options)
