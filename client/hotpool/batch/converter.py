"""Reads and writes tables for the console, whose gateway runs this in a process of its own. It calls no service.

It reads an `Order` as JSON, and writes a `result` or an `error`.
"""

import itertools
import os
import re
import resource
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

import msgspec
from msgspec.structs import replace
from openai.types import Batch

from hotpool.batch import labels, outputs
from hotpool.batch.disks import Disk, InputFile
from hotpool.batch.inputs import make_items, read_records, records_in
from hotpool.batch.options import EVERY_COLUMN, Options, Wanted
from hotpool.batch.plan import write_plan
from hotpool.batch.records import Record, as_text
from hotpool.batch.results import FileGone, Results
from hotpool_core.batch_format import BatchLimits
from hotpool_core.errors import HotpoolError
from hotpool_core.textfiles import BadFile, NotUnicode

_SHOWN, _JUDGED, _HEADERS_TRIED, _LONGEST_CELL = 5, 50, 30, 300
_MEMORY = 3 << 30
_IN_THE_CONSOLE = {
    "--template": "the prompt",
    "--encoding": "its encoding, under More",
    "--sheet": "the sheet, under More",
}


class Order(msgspec.Struct):
    action: Literal["look", "sample", "plan", "write"]
    folder: str  # which has the files
    name: str  # of the table that is read or written
    options: Options = Options()
    limits: BatchLimits | None = None
    batch: dict[str, Any] = {}


class _Header(Wanted):
    """It takes these columns for the header, and notes each row that it is offered."""

    def __init__(self, columns: Collection[str] | None) -> None:
        super().__init__(Options(keep=[EVERY_COLUMN]))
        self.offered: list[tuple[str, ...]] = []
        self._columns = columns

    def is_header(self, columns: Collection[str]) -> bool:
        self.offered.append(tuple(columns))
        return tuple(columns) == self._columns


def look(name: str, options: Options) -> dict[str, Any]:
    """Nobody has named a column yet. So the header is the first of the widest rows that the rows below it fit."""

    def first_records(header: _Header) -> list[Record]:
        return list(itertools.islice(records_in(InputFile(Disk(), name), options, header, alone=True), _JUDGED))

    def width(row: tuple[str, ...]) -> int:
        return max((place for place, cell in enumerate(row, 1) if cell), default=0)

    try:
        records = first_records(probe := _Header(None))  # some kinds of file have no header
    except BadFile as failure:
        if isinstance(failure, NotUnicode) or not any(map(width, probe.offered)):
            raise
        records = []
        widest_first = sorted(dict.fromkeys(probe.offered[: 4 * _HEADERS_TRIED]), key=lambda row: -width(row))
        for row in widest_first[:_HEADERS_TRIED]:
            with suppress(BadFile):
                found = first_records(_Header(row))
                if _fit(
                    [[] if each.problem else list(map(as_text, each.values.values())) for each in found], width(row)
                ):
                    records = found
                    break
                records = records or found
    columns = list(dict.fromkeys(column for record in records for column in record.values if column))
    if not columns:
        raise BadFile(records[0].problem if records and records[0].problem else "It has no rows under a header.")
    rows = [[as_text(record.values.get(column))[:_LONGEST_CELL] for column in columns] for record in records[:_SHOWN]]
    return {"columns": columns, "rows": rows}


def _fit(rows: list[list[str]], width: int) -> bool:
    """Under a title that a comma happens to split, the real header is one cell that has its own separators."""
    first = list(filter(None, rows[0])) if rows else []
    is_unsplit = width > 1 and len(first) == 1 and bool(re.search("[;,\t]", first[0]))
    return not is_unsplit and 2 * sum(any(row[width - 1 :]) for row in rows) > len(rows)


def sample(name: str, options: Options) -> dict[str, Any]:
    """The first rows' requests, just as the batch will send them."""
    items = make_items(read_records(Disk(), [name], options), options)
    first = [
        {
            "row": item.record.row,
            "problem": item.failure and str(item.failure),
            "request": item.line and msgspec.json.decode(item.line),
        }
        for item in itertools.islice(items, _SHOWN)
    ]
    return {"first": first, "rows": len(first) + sum(1 for _ in items)}


def plan(name: str, options: Options, limits: BatchLimits) -> dict[str, Any]:
    (folder := Path("plan")).mkdir()
    made = write_plan(
        make_items(read_records(Disk(), [name], options), options), options, folder, limits, lambda _: None
    )
    if len(made.parts) > 1:
        raise HotpoolError("This table is too large for one batch. `hotpool batch run` splits it.")
    rows = made.rows and str(folder / made.rows)
    own = {labels.DIGEST: made.digest, labels.NAME: made.name}
    return {"requests": str(folder / made.parts[0]), "rows": rows, "endpoint": made.endpoint, "labels": own}


def write(name: str, batch: dict[str, Any]) -> dict[str, Any]:
    @contextmanager
    def opened(file_id: str) -> Iterator[IO[bytes]]:
        if not (file_id.replace("-", "").replace("_", "").isalnum() and Path(file_id).is_file()):
            raise FileGone(file_id)
        with Path(file_id).open("rb") as file:
            yield file

    with Results.of([Batch.construct(**batch)], opened) as results:
        if results.lacks_rows:
            raise HotpoolError("The file with this table's own columns has expired, or was deleted.")
        outputs.write(results, Disk(), name)
    return {}


def _carry_out(order: Order) -> dict[str, Any]:
    options = replace(order.options, keep=[EVERY_COLUMN], skip_bad=True)
    if order.action == "write":
        return write(order.name, order.batch)
    if order.action == "plan" and order.limits:
        return plan(order.name, options, order.limits)
    return (look if order.action == "look" else sample)(order.name, options)


def main() -> None:
    os.nice(10)
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    try:
        order = msgspec.json.decode(sys.stdin.buffer.read(), type=Order)
        os.chdir(order.folder)
        answer: dict[str, Any] = {"result": _carry_out(order)}
    except (HotpoolError, msgspec.ValidationError) as error:
        words = str(error) + (" Or choose its encoding, under More." if isinstance(error, NotUnicode) else "")
        answer = {"error": re.sub("|".join(_IN_THE_CONSOLE), lambda found: _IN_THE_CONSOLE[found[0]], words[:4000])}
    except MemoryError:
        answer = {"error": "This table needs too much memory for the console. Use `hotpool batch run`."}
    sys.stdout.buffer.write(msgspec.json.encode(answer))


if __name__ == "__main__":
    main()
