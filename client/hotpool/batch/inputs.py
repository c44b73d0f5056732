"""From files to requests. Every problem on the way is collected, so that a file can be mended in one go."""

import random
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, nullcontext, suppress
from typing import NamedTuple

from hotpool.batch.disks import Disk, InputFile, files_in, suffix_of
from hotpool.batch.formats import documents, naming_the_extra, text
from hotpool.batch.options import Options, Wanted
from hotpool.batch.records import Record, Unanswerable
from hotpool.batch.requests import Request, RequestMaker, endpoint_named
from hotpool_core.batch_format import ENDPOINTS, HALF_A_CHARACTER, SeenIds
from hotpool_core.errors import HotpoolError
from hotpool_core.textfiles import BadFile, NotUnicode

_MOST_LISTED = 1000
_FORMATS = {".parquet": "parquet", ".pq": "parquet", ".xlsx": "xlsx", ".xlsm": "xlsx"}


class Item(NamedTuple):
    """It has a request, or a reason why it has none."""

    record: Record
    custom_id: str
    request: Request | None = None
    line: bytes = b""
    failure: BadFile | None = None


class BadInput(HotpoolError):
    """Its message lists each problem with its row."""


class _UnreadFile(Record):
    """In place of the rest of a file, which cannot be skipped as a row can."""


def read_records(disk: Disk, paths: Sequence[str], options: Options, output: str | None = None) -> Iterator[Record]:
    """`output` is left out of a folder: it is an earlier run's."""
    wanted = Wanted(options)
    for path in paths:
        try:
            for file in files_in(disk, path) if disk.is_folder(path) else [InputFile(disk, path)]:
                if not (
                    file.folder and output and file.suffix == suffix_of(output) and disk.is_same(file.path, output)
                ):
                    yield from records_in(file, options, wanted, alone=len(paths) == 1)
        except BadFile as error:
            yield _UnreadFile(path, f"line {error.line}" if error.line else "", {}, _worded(error))
        except OSError as error:
            yield _UnreadFile(path, "", {}, f"Cannot read it: {error.strerror}.")


def records_in(file: InputFile, options: Options, wanted: Wanted, *, alone: bool) -> Iterable[Record]:
    kind = options.format or (
        "document" if file.folder or file.suffix in documents.ALWAYS else _FORMATS.get(file.suffix)
    )
    if kind == "document":
        if missing := [column for column in wanted.required if column not in documents.COLUMNS]:
            raise BadFile(f"A document has no `{missing[0]}`. Its columns are {', '.join(documents.COLUMNS)}.")
        return [documents.read(file, options, alone=alone)]
    with naming_the_extra():
        if kind == "parquet":
            from hotpool.batch.formats.parquet import read
        elif kind == "xlsx":
            from hotpool.batch.formats.excel import read
        else:
            read = text.read
    return read(file, options, wanted)


def make_items(records: Iterable[Record], options: Options) -> Iterator[Item]:
    """Raises `BadInput` at the end, if there were problems that may not be skipped."""
    maker, problems = RequestMaker(options, Wanted(options)), _Problems()
    endpoint = options.endpoint and endpoint_named(options.endpoint)
    numbered = enumerate(problems.noting_unread_files(records), 1)
    with closing(SeenIds()) as seen:
        for number, record in _sample(numbered, options.sample) if options.sample else numbered:
            item = _item_of(record, number, maker, seen, endpoint)
            endpoint = endpoint or (item.request and item.request.endpoint)
            if item.failure and not (options.skip_bad or isinstance(item.failure, Unanswerable)):
                problems.add(record, str(item.failure))
            elif not problems.count:
                yield item
    problems.raise_any()


def _item_of(record: Record, number: int, maker: RequestMaker, seen: SeenIds, endpoint: str | None) -> Item:
    custom_id = ""
    try:
        with suppress(BadFile) if record.problem else nullcontext():
            custom_id = maker.id_of(record, number) if record.values or not record.problem else ""
        if record.problem:
            raise BadFile(record.problem)
        seen.add(custom_id, f"{record.row} of {printable(record.file)}" if record.row else printable(record.file))
        if record.load:
            record.load(record)
        request = maker.request_for(record, custom_id)
        if request.endpoint not in ([endpoint] if endpoint else ENDPOINTS):
            raise BadFile(f"`url` is `{request.endpoint[:100]}`, and must be {endpoint or ' or '.join(ENDPOINTS)}.")
        return Item(record, custom_id, request, request.encode())
    except UnicodeEncodeError:
        return Item(record, printable(custom_id), failure=BadFile(HALF_A_CHARACTER))
    except BadFile as error:
        kind = Unanswerable if isinstance(error, Unanswerable) else BadFile
        return Item(record, printable(custom_id), failure=kind(printable(_worded(error))))


def _worded(error: BadFile) -> str:
    if isinstance(error, NotUnicode):
        return f"{str(error).rstrip('.')}, or give --encoding. Excel's plain CSV is often cp1252."
    return str(error)


def printable(words: str) -> str:
    """A file's name or content must not steer a terminal."""
    return words if words.isprintable() else "".join(each if each.isprintable() else "?" for each in words)


def _sample(records: Iterable[tuple[int, Record]], count: int) -> list[tuple[int, Record]]:
    """The same ones each time, in their order."""
    draw, chosen = random.Random(0), list[tuple[int, Record]]()
    for index, record in enumerate(records):
        if index < count:
            chosen.append(record)
        elif (place := draw.randrange(index + 1)) < count:
            chosen[place] = record
    return sorted(chosen, key=lambda pair: pair[0])


class _Problems:
    def __init__(self) -> None:
        self.count = 0
        self._listed: list[str] = []
        self._can_be_skipped = True

    def add(self, record: Record, problem: str) -> None:
        self.count += 1
        if self.count <= _MOST_LISTED or (isinstance(record, _UnreadFile) and len(self._listed) < 2 * _MOST_LISTED):
            self._listed.append(printable(f"{record.place[-200:]}: {problem}"[:800]))

    def noting_unread_files(self, records: Iterable[Record]) -> Iterator[Record]:
        for record in records:
            if isinstance(record, _UnreadFile):
                self._can_be_skipped = False
                self.add(record, str(record.problem))
            else:
                yield record

    def raise_any(self) -> None:
        if not self.count:
            return
        lines = [f"The input has {self.count:,} problems, so nothing was run."] if self.count > 1 else []
        lines += self._listed
        if self.count > len(self._listed):
            lines.append(f"And {self.count - len(self._listed):,} more.")
        if self._can_be_skipped:
            lines.append("With --skip-bad, each such record becomes a failed row that names its problem.")
        raise BadInput("\n".join(lines))
