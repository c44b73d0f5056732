"""Reads and writes `.xlsx` workbooks."""

import itertools
import math
import re
import warnings
import zipfile
from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from datetime import UTC, date, datetime, time, timedelta
from typing import IO, Any

import openpyxl
from openpyxl.cell import ReadOnlyCell, WriteOnlyCell

from hotpool.batch.disks import InputFile
from hotpool.batch.formats import SHEET_ROWS, parsing
from hotpool.batch.options import Options, Wanted
from hotpool.batch.records import Column, Record, as_text
from hotpool_core.errors import HotpoolError
from hotpool_core.settings.values import nearest
from hotpool_core.tables import HEADER_WITHIN, Header, column_key, header_among, repeats
from hotpool_core.textfiles import BadFile

_LONGEST_CELL = 32_767  # Excel's own
_LARGEST_UNPACKED = 2 << 30
_EXACT_BELOW = 10**15
_NOT_CALCULATED = "is a formula that was never calculated. Open the workbook in a spreadsheet program, and save it."
# A character that XML cannot hold is written as _x000B_, and so is an underscore that would begin such a code.
_CODE = re.compile("_x([0-9A-Fa-f]{4})_")
_NEEDS_A_CODE = re.compile("[\0-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")


def read(file: InputFile, options: Options, wanted: Wanted) -> Iterator[Record]:
    warnings.filterwarnings("ignore", module="openpyxl")  # of what it would lose if it saved the file
    with file.open() as raw, parsing("an .xlsx workbook"):
        with zipfile.ZipFile(raw) as archive:
            if sum(part.file_size for part in archive.infolist()) > _LARGEST_UNPACKED:
                raise BadFile(f"Unpacked, this workbook is over {_LARGEST_UNPACKED >> 30} GB. Save it as CSV.")
        with closing(openpyxl.load_workbook(raw, read_only=True, data_only=True, keep_links=False)) as book:
            sheet, header = _table_in(book, options.sheet, wanted)
            header.require_once(wanted)
            with closing(_Formulas(file, sheet.title)) as formulas:
                yield from _records(file.path, sheet, header, wanted, formulas)


def _records(path: str, sheet: Any, header: Header, wanted: Wanted, formulas: "_Formulas") -> Iterator[Record]:
    columns = header.columns[: header.width]
    read = {place: name for place, name in enumerate(header.names) if column_key(name) in wanted}
    for number, row in itertools.islice(enumerate(_rows(sheet), 1), header.line, SHEET_ROWS):
        cells = [*map(_value_of, row), *[None] * (len(header.names) - len(row))]
        texts = list(map(as_text, cells[: header.width]))
        lacking = [name for place, name in read.items() if place < len(row) and formulas.lacks_result(row[place])]
        problem = f"`{lacking[0]}` {_NOT_CALCULATED}" if lacking else None
        if problem or ("".join(texts).strip() and not repeats(columns, texts)):
            yield Record(path, f"row {number}", {name: cells[place] for place, name in read.items()}, problem)


class _Formulas:
    """A script saves formulas without their results. Only a second reading tells those from empty cells."""

    def __init__(self, file: InputFile, title: str) -> None:
        self._rows = self._read(file, title)
        self._row: Sequence[Any] = ()
        self._number = 0

    def lacks_result(self, cell: Any) -> bool:
        """For cells in the order of their rows."""
        if cell.value is not None or not isinstance(cell, ReadOnlyCell) or cell.data_type != "n":
            return False
        while self._number < cell.row:
            self._number, self._row = self._number + 1, next(self._rows, ())
        return any(twin.data_type == "f" for twin in self._row[cell.column - 1 : cell.column])

    def close(self) -> None:
        self._rows.close()

    @staticmethod
    def _read(file: InputFile, title: str) -> Generator[Sequence[Any], None, None]:
        with file.open() as raw, closing(openpyxl.load_workbook(raw, read_only=True, keep_links=False)) as book:
            yield from _rows(book[title])


def _table_in(book: Any, name: str | None, wanted: Wanted) -> tuple[Any, Header]:
    if name is None:
        sheets = [sheet for sheet in book.worksheets if sheet.sheet_state == "visible"]
    elif not (sheets := [sheet for sheet in book.worksheets if sheet.title.casefold() == name.casefold()]):
        raise BadFile(f"It has no sheet `{name}`. {nearest(name, book.sheetnames)}")
    found, first_row = [], ""
    for sheet in sheets:
        top = enumerate(itertools.islice(_rows(sheet), HEADER_WITHIN), 1)
        rows = [Header(number, [as_text(_value_of(cell)).strip() for cell in cells]) for number, cells in top]
        first_row = first_row or next((", ".join(row.names[: row.width]) for row in rows if row.width), "")
        if headers := [row for row in rows if wanted.is_header(row.columns)]:
            found.append((sheet, header_among(*headers)))
    if len(found) > 1:
        titles = " and ".join(f"`{sheet.title}`" for sheet, _ in found[:10])
        raise BadFile(f"The sheets {titles} each have the columns. Choose one with --sheet.")
    if not found:
        raise BadFile(
            f"No header has {wanted}. It begins: {first_row[:100]}" if first_row else "The workbook is empty."
        )
    return found[0]


def _rows(sheet: Any) -> Iterator[Sequence[Any]]:
    sheet.reset_dimensions()  # some programs state too small a size, and the rest would go unread
    yield from sheet.iter_rows()


def _value_of(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return _CODE.sub(lambda code: chr(int(code[1], 16)), value)
    if type(value) is int and re.fullmatch("00+", cell.number_format or ""):  # shown as 007
        return str(value).zfill(len(cell.number_format))
    if isinstance(value, datetime) and value.time() == time.min:
        return value.date()
    return str(value) if isinstance(value, time | timedelta) else value


def write(file: IO[bytes], columns: Sequence[Column], rows: Iterable[Sequence[Any]]) -> None:
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet("Results")
    sheet.freeze_panes = "A2"
    try:
        for number, row in enumerate(itertools.chain([[column.name for column in columns]], rows), 1):
            if number > SHEET_ROWS:
                raise HotpoolError(f"A workbook holds only {SHEET_ROWS:,} rows. Write .parquet or .csv.")
            sheet.append([_cell_for(sheet, value, number) for value in row])
    finally:
        book.save(file)  # which also removes its temporary files


def _cell_for(sheet: Any, value: Any, row: int) -> Any:
    if isinstance(value, datetime) and value.tzinfo:
        value = value.astimezone(UTC).replace(tzinfo=None)
    is_number = (isinstance(value, int) and abs(value) < _EXACT_BELOW) or (
        type(value) is float and math.isfinite(value)
    )
    if value is None or is_number or (isinstance(value, date) and value.year >= 1900):
        return value
    text = _NEEDS_A_CODE.sub(lambda found: f"_x{ord(found[0]):04X}_", as_text(value))
    if len(text) > _LONGEST_CELL:
        raise HotpoolError(
            f"Row {row} has a text of over {_LONGEST_CELL:,} characters, which Excel would cut. Write .parquet."
        )
    cell = WriteOnlyCell(sheet, text)
    cell.data_type = "s"  # so that it is never a formula
    return cell
