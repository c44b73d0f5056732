"""CSV and TSV files as people save them: any common delimiter, with titles and empty rows."""

import csv
import itertools
import re
import tempfile
from collections import Counter
from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from hotpool_core.textfiles import BadFile

_DELIMITERS = ",;\t|"
HEADER_WITHIN, _TITLE_LINES = 30, 3
MOST_COLUMNS, _LONGEST_HEADER = 100_000, 10 << 20
_TAB_AFTER_TEXT = re.compile(r'[^\s"][ "]*\t')  # so, not one that indents code
_HOW_TO_QUOTE = 'If the mark is part of the text, double it and put the whole cell in quotes: """Smart"" owls".'
_NOT_CSV = (
    f"This row is not valid CSV: a cell begins with a quotation mark, and does not end with its match. {_HOW_TO_QUOTE}"
)
_MISQUOTED, _END = list[str](), list[str]()  # in place of a row's cells


IsHeader = Callable[[Sequence[str]], bool]


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


class Header(NamedTuple):
    line: int
    names: list[str]  # as they were written
    delimiter: str = ""
    spaced: bool = False  # a space follows the delimiter, as in a sentence

    @property
    def columns(self) -> list[str]:
        return list(map(column_key, self.names))

    @property
    def width(self) -> int:
        return max((place for place, name in enumerate(self.names, 1) if name.strip()), default=0)

    def require_once(self, columns: Container[str]) -> None:
        for column, count in Counter(self.columns).items():
            if count > 1 and column and column in columns:
                raise BadFile(f"The header has `{column}` twice.", self.line)


def header_among(first: Header, *later: Header) -> Header:
    """Of rows that each name the wanted columns. A title may do that by chance, and so may a row of data."""
    for other in later:
        may_be_a_title = first.width == 1 or other.width > first.width or (first.spaced and not other.spaced)
        if may_be_a_title and other.columns != first.columns and other.line <= first.line + _TITLE_LINES:
            problem = (
                f"This could be the header, and so could line {other.line}. Remove the title, or name the columns."
            )
            raise BadFile(problem, first.line)
    return first


def repeats(columns: Sequence[str], cells: Sequence[str]) -> bool:
    """Whether a row is the header again, as in files that were joined."""
    return len(cells) == len(columns) > 1 and all(map(str.__eq__, map(column_key, cells), columns))


def _as_header(number: int, line: str, is_header: IsHeader, usual: str) -> Header | None:
    for delimiter in sorted(usual + _DELIMITERS, key=line.count, reverse=True):
        names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        if len(names) <= MOST_COLUMNS and sum(map(len, names)) <= _LONGEST_HEADER:
            header = Header(number, [name.strip() for name in names], delimiter, f"{delimiter} " in line)
            if is_header(header.columns):
                return header
    return None


class Table:
    """Its header is the first row that `is_header` accepts, so titles above it are skipped."""

    def __init__(self, lines: Iterator[str], is_header: IsHeader, wanted: str, delimiter: str = ",") -> None:
        """`is_header` gets `column_key`s. `wanted` describes a header, for the error when there is none.

        `delimiter` is for a header of one column, which shows none.
        """
        csv.field_size_limit(1 << 30)
        top = list(itertools.islice(lines, HEADER_WITHIN))
        candidates = [_as_header(number, line, is_header, delimiter) for number, line in enumerate(top, 1)]
        if not any(candidates):
            first = next((line.strip().replace("\t", ", ") for line in top if line.strip()), None)
            raise BadFile(f"No header has {wanted}. It begins: {first[:100]}" if first else "The file is empty.")
        self.header = header_among(*filter(None, candidates))
        self.delimiter, self.columns = self.header.delimiter, self.header.columns
        self._header_text = top[self.header.line - 1]
        self._lines = itertools.chain(top[self.header.line :], lines)

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row that is not empty, with its line, by `column_key`. It stops at the first that is malformed."""
        for line, cells, problem in self.rows():
            if problem:
                raise BadFile(problem, line)
            yield line, dict(zip(self.columns, cells, strict=True))

    def rows(self) -> Iterator[tuple[int, list[str], str | None]]:
        """Each row that is not empty: its line, a cell for each column, and what is wrong with it."""
        width, mark = len(self.columns), "a tab" if self.delimiter == "\t" else f"`{self.delimiter}`"
        too_wide = f"This row has more cells than the header. Put text with {mark} in quotes."
        for line, cells, _ in self._tab_rows() if self.delimiter == "\t" else self._rows(self._lines, go_on=True):
            if cells is _MISQUOTED:
                yield line, [""] * width, _NOT_CSV
            elif "".join(cells).strip() and not repeats(self.columns, cells):
                problem = too_wide if "".join(cells[width:]).strip() else None
                yield line, cells[:width] + [""] * (width - len(cells)), problem

    def _rows(
        self, lines: Iterable[str], *, quoted: bool = True, go_on: bool = False
    ) -> Iterator[tuple[int, list[str], list[str]]]:
        """Each row's first line's number, its cells, and the lines that it was made of."""
        lines, originals = itertools.tee(lines)
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=self.header.spaced,
            strict=True,
        )
        while True:
            done, cells = reader.line_num, _MISQUOTED
            with suppress(csv.Error):
                if (cells := next(reader, _END)) is _END:
                    return
            read = list(itertools.islice(originals, reader.line_num - done))
            # After a quotation mark that has no match on its line, nobody can tell where the next row begins.
            if cells is _MISQUOTED and not (go_on and len(read) == 1 and read[0].count('"') % 2 == 0):
                raise BadFile(_NOT_CSV, self.header.line + done + 1)
            yield self.header.line + done + 1, cells, read

    def _tab_rows(self) -> Iterator[tuple[int, list[str], list[str]]]:
        """Spreadsheets quote a TSV file's cells, and most other programs do not. Only the whole file can tell which."""
        with tempfile.TemporaryFile("w+", encoding="utf-8", newline="") as copy:
            copy.writelines(self._lines)
            copy.seek(0)
            try:
                doubtful = [line for line, cells, lines in self._rows(copy) if self._joins_cells(cells, lines)]
                quoted = True
            except BadFile:
                copy.seek(0)
                if not self._can_be_unquoted(copy):
                    raise
                doubtful, quoted = [], False
            if doubtful and not self._has_quoted_header:
                raise BadFile(
                    "A cell begins with a quotation mark, and what follows up to the next one could be one cell or "
                    f"several. If it is one, save the file as CSV. {_HOW_TO_QUOTE}",
                    doubtful[0],
                )
            copy.seek(0)
            yield from self._rows(copy, quoted=quoted)

    def _joins_cells(self, cells: list[str], lines: list[str]) -> bool:
        """Whether a row's quotation marks may be text, which by chance encloses other cells or rows."""
        if not (enclosing := [cell for cell in cells if "\t" in cell or "\n" in cell or "\r" in cell]):
            return False
        if all(line.count("\t") + 1 == len(self.columns) for line in lines if line.strip()):
            return True
        return len(lines) > 1 and (len(cells) < len(self.columns) or any(map(_TAB_AFTER_TEXT.search, enclosing)))

    @property
    def _has_quoted_header(self) -> bool:
        return any(cell.lstrip().startswith('"') for cell in self._header_text.split("\t"))

    def _can_be_unquoted(self, lines: Iterable[str]) -> bool:
        """Whether nothing suggests a quoted file that is damaged."""
        has_open_quote = has_short_row = False
        for _, cells, _ in self._rows(lines, quoted=False):
            marked = [cell for cell in cells if cell.startswith('"')]
            if any(cell.endswith('"') and '""' in cell[1:-1] for cell in marked):
                return False
            has_open_quote |= any(cell.count('"') % 2 for cell in marked)
            has_short_row |= len(cells) < len(self.columns) and bool("".join(cells).strip())
        return not self._has_quoted_header and not (has_open_quote and has_short_row)
