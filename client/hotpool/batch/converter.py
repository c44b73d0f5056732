"""Reads and writes tables for the console, whose gateway runs this in a process of its own. It calls no service.

It reads an `Order` as JSON, and writes a `result` or an `error`.
"""

import itertools
import os
import re
import resource
import signal
import sys
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, Literal

import msgspec
from msgspec.structs import replace
from openai.types import Batch

from hotpool.batch import labels, outputs
from hotpool.batch.disks import Disk, InputFile
from hotpool.batch.inputs import Item, make_items, read_records, records_in
from hotpool.batch.options import EVERY_COLUMN, Options, Wanted
from hotpool.batch.plan import UNSENT, write_plan
from hotpool.batch.records import Record, as_text
from hotpool.batch.results import FileGone, Results
from hotpool_core.batch_format import BatchLimits
from hotpool_core.errors import HotpoolError
from hotpool_core.textfiles import BadFile, NotUnicode

_SHOWN, _JUDGED, _HEADERS_TRIED, _LONGEST_CELL = 5, 50, 30, 300
_MEMORY = 3 << 30
_IN_THE_CONSOLE = {
    "lines to retry": "rows to retry",
    "--template": "the prompt",
    "--encoding": "its encoding, under More",
    "--sheet": "the sheet, under More",
}


class Order(msgspec.Struct):
    action: Literal["look", "sample", "plan", "retry", "write"]
    folder: str  # which has the files
    name: str  # of the table that is read or written
    seconds: int = 0  # after which it ends, even if the gateway has
    options: Options = Options()
    limits: BatchLimits | None = None
    batches: list[dict[str, Any]] = []  # a table's tries
    window: int | None = None  # the model's context length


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
    """With a `template`, the header is the row that has its column."""
    records = (
        _first_records(name, options, Wanted(options)) if options.template else _under_a_likely_header(name, options)
    )
    columns = list(dict.fromkeys(column for record in records for column in record.values if column))
    if not columns:
        raise BadFile(records[0].problem if records and records[0].problem else "It has no rows under a header.")
    rows = [[as_text(record.values.get(column))[:_LONGEST_CELL] for column in columns] for record in records[:_SHOWN]]
    return {"columns": columns, "rows": rows}


def _first_records(name: str, options: Options, wanted: Wanted) -> list[Record]:
    return list(itertools.islice(records_in(InputFile(Disk(), name), options, wanted, alone=True), _JUDGED))


def _under_a_likely_header(name: str, options: Options) -> list[Record]:
    """The first row that is not plainly a title. In doubt it is an earlier one, since a later would lose rows."""
    try:
        return _first_records(name, options, probe := _Header(None))  # some kinds of file have no header
    except BadFile as failure:
        if isinstance(failure, NotUnicode) or not (rows := list(filter(_width, probe.offered))):
            raise
    for place, row in enumerate(rows[:_HEADERS_TRIED]):
        next_two = rows[place + 1 : place + 3]
        if _width(row) > 1 and not (next_two and all(_width(other) > _width(row) for other in next_two)):
            records = _first_records(name, options, _Header(row))
            if _are_split_well(records):
                return records
    return _first_records(name, options, _Header(rows[0]))


def _width(row: tuple[str, ...]) -> int:
    return max((place for place, cell in enumerate(row, 1) if cell), default=0)


def _are_split_well(records: list[Record]) -> bool:
    """Under a title that a comma happens to split, the rows are too wide, or are one cell with other separators."""
    rows = [[text for text in map(as_text, record.values.values()) if text] for record in records]
    if not rows or (len(rows[0]) == 1 and re.search("[;\t]", rows[0][0])):
        return False
    fitting = (
        len(row) > 1 and "more cells" not in (each.problem or "") for row, each in zip(rows, records, strict=True)
    )
    return 2 * sum(fitting) > len(rows)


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


def plan(items: Iterable[Item], options: Options | None, limits: BatchLimits) -> dict[str, Any]:
    """A retry has no `options`."""
    (folder := Path("plan")).mkdir()
    made = write_plan(items, options, folder, limits, lambda _: None)
    if len(made.parts) > 1:
        raise HotpoolError("This table is too large for one batch. `hotpool batch run` splits it.")
    rows = made.rows and str(folder / made.rows)
    own = {labels.DIGEST: made.digest, labels.NAME: made.name}
    if unsent := made.remarks.get(UNSENT):
        own[labels.UNSENT] = str(unsent[0])
    return {"requests": str(folder / made.parts[0]), "rows": rows, "endpoint": made.endpoint, "labels": own}


@contextmanager
def _results_of(batches: list[dict[str, Any]]) -> Iterator[Results]:
    @contextmanager
    def opened(file_id: str) -> Iterator[IO[bytes]]:
        if not (file_id.replace("-", "").replace("_", "").isalnum() and Path(file_id).is_file()):
            raise FileGone(file_id)
        with Path(file_id).open("rb") as file:
            yield file

    with Results.of([Batch.construct(**batch) for batch in batches], opened) as results:
        if results.lacks_rows:
            raise HotpoolError("The file with this table's own columns has expired, or was deleted.")
        yield results


def _carry_out(order: Order) -> dict[str, Any]:
    options = replace(order.options, keep=[EVERY_COLUMN], skip_bad=True)
    if order.action == "write":
        with _results_of(order.batches) as results:
            outputs.write(results, Disk(), order.name)
        return {}
    if order.action == "retry" and order.limits:
        with _results_of(order.batches) as results:
            return plan(results.to_retry(None, order.window), None, order.limits)
    if order.action == "plan" and order.limits:
        return plan(make_items(read_records(Disk(), [order.name], options), options), options, order.limits)
    return (look if order.action == "look" else sample)(order.name, options)


def main() -> None:
    os.nice(10)
    with suppress(ValueError):  # macOS has no such limit
        resource.setrlimit(resource.RLIMIT_DATA, (_MEMORY, _MEMORY))
    try:
        order = msgspec.json.decode(sys.stdin.buffer.read(), type=Order)
        signal.alarm(order.seconds)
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
