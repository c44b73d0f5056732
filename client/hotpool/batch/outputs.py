"""Writes results in the format that a file's name says."""

import csv
import gzip
import io
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import PurePath
from typing import IO, Any

import msgspec

from hotpool.batch.disks import Disk, suffix_of
from hotpool.batch.formats import naming_the_extra
from hotpool.batch.records import Column, as_text
from hotpool.batch.results import CUT, Result, Results
from hotpool_core.errors import HotpoolError
from hotpool_core.textfiles import as_text_cell

TableWriter = Callable[[IO[bytes], Sequence[Column], Iterable[Sequence[Any]]], None]

_DELIMITERS = {".csv": ",", ".tsv": "\t", ".tab": "\t"}
# Any other name gets JSON Lines. These promise something else.
_NOT_WRITTEN = {".xls", ".xlsm", ".ods", ".feather", ".arrow", ".orc", ".avro", ".h5", ".hdf5", ".nc", ".npy", ".npz"}
_NOT_WRITTEN |= {".pkl", ".pickle", ".rds", ".dta", ".sav", ".mat", ".db", ".sqlite", ".xml", ".html", ".yaml", ".yml"}
_NOT_WRITTEN |= {".pdf", ".docx", ".zip", ".tar", ".bz2", ".xz", ".zst"}


class Tally(msgspec.Struct):
    answered: int = 0
    failed: int = 0
    cut: int = 0  # of the failed
    never_sent: int = 0  # of the failed, which no retry helps
    short: int = 0  # of the answered: plain text that its limit ended
    escaped: int = 0  # cells
    first_error: str = ""
    lacks_rows: bool = False
    provenances: dict[str, int] = {}  # how many answers each gave

    def counting(self, results: Iterable[Result]) -> Iterator[Result]:
        for result in results:
            if result.error:
                self.failed += 1
                self.cut += result.error.get("code") == CUT
                self.first_error = self.first_error or str(result.error.get("message"))[:500]
                self.never_sent += not result.line
            else:
                self.answered += 1
                self.short += result.was_cut
                if result.provenance:
                    self.provenances[result.provenance] = self.provenances.get(result.provenance, 0) + 1
            yield result


def require_writable(disk: Disk, path: str, inputs: Iterable[str] = ()) -> None:
    """Before the night's work, not after it."""
    _library_for(path)
    try:
        disk.require_replaceable(path)
    except OSError as error:
        raise HotpoolError(f"Cannot write {path}: {error.strerror}. Give -o a file in a folder of yours.") from None
    if any(disk.is_same(path, other) for other in inputs):
        raise HotpoolError(f"{path} is an input. Give -o another name.")


def write(results: Results, disk: Disk, path: str) -> Tally:
    suffix, tally, library = suffix_of(path), Tally(lacks_rows=results.lacks_rows), _library_for(path)
    columns, counted = results.columns(), tally.counting(results)
    rows = map(results.cells_of, counted)
    try:
        with ExitStack() as stack:
            file: Any = stack.enter_context(disk.replacing(path))
            if path.lower().endswith(".gz"):
                file = stack.enter_context(gzip.GzipFile(PurePath(path).name, "wb", fileobj=file))
            if library:
                library(file, columns, rows)
            elif suffix in _DELIMITERS:
                tally.escaped = _write_delimited(file, columns, rows, _DELIMITERS[suffix])
            else:
                names = [column.name for column in columns]
                flat = (msgspec.json.encode(dict(zip(names, row, strict=True))) + b"\n" for row in rows)
                lines = flat if results.is_table else map(_as_openai_line, counted)
                file.writelines(_as_array(lines) if suffix == ".json" else lines)
    except OSError as error:
        raise HotpoolError(f"Cannot write {path}: {error.strerror}. The results are still on the server.") from None
    return tally


def _library_for(path: str) -> TableWriter | None:
    if (suffix := suffix_of(path)) in _NOT_WRITTEN:
        raise HotpoolError(f"Results are not written as {suffix}. Choose .parquet, .xlsx, .csv, .tsv, .json or .jsonl.")
    with naming_the_extra():
        if suffix in (".parquet", ".pq"):
            from hotpool.batch.formats.parquet import write
        elif suffix == ".xlsx":
            from hotpool.batch.formats.excel import write
        else:
            return None
    if path.lower().endswith(".gz"):
        raise HotpoolError(f"A {suffix} file is compressed already. Leave off the .gz.")
    return write


def _write_delimited(file: IO[bytes], columns: Sequence[Column], rows: Iterable[Sequence[Any]], delimiter: str) -> int:
    """Returns how many cells it had to escape."""
    # Excel takes a file without the byte order mark for its local code page.
    text, escaped = io.TextIOWrapper(file, "utf-8-sig", "replace", newline=""), 0
    table = csv.writer(text, delimiter=delimiter)
    try:
        for row in itertools.chain([[column.name for column in columns]], rows):
            cells = list(map(as_text, row))
            table.writerow(safe := list(map(as_text_cell, cells)))
            escaped += sum(map(str.__ne__, safe, cells))
    finally:
        text.detach()
    return escaped


def _as_openai_line(result: Result) -> bytes:
    unsent = {"id": None, "custom_id": result.custom_id, "response": None, "error": result.error}
    return result.line or msgspec.json.encode(unsent) + b"\n"


def _as_array(lines: Iterable[bytes]) -> Iterator[bytes]:
    yield b"["
    for number, line in enumerate(lines):
        yield (b",\n" if number else b"\n") + line.rstrip()
    yield b"\n]\n"
