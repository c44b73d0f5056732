"""CSV and TSV files as people save them: any common delimiter, with titles and empty rows."""

import csv
import itertools
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence

from hotpool_core.textfiles import BadFile

_DELIMITERS = ",;\t|"
_HEADER_WITHIN, _TITLE_LINES = 30, 3
_TAB_AFTER_TEXT = re.compile(r'[^\s"][ "]*\t')  # so, not one that indents code
_HOW_TO_QUOTE = 'If the mark is part of the text, double it and put the whole cell in quotes: """Smart"" owls".'


def column_key(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _as_header(line: str, is_header: Callable[[Sequence[str]], bool], usual: str) -> tuple[str, list[str]] | None:
    """Its delimiter and its columns."""
    for delimiter in sorted(usual + _DELIMITERS, key=line.count, reverse=True):
        columns = [
            column_key(name) for name in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        ]
        if is_header(columns):
            return delimiter, columns
    return None


class Table:
    """Its header is the first row that `is_header` accepts, so titles above it are skipped."""

    def __init__(
        self, lines: Iterator[str], is_header: Callable[[Sequence[str]], bool], wanted: str, delimiter: str = ","
    ) -> None:
        """`is_header` gets `column_key`s. `wanted` describes a header, for the error when there is none.

        `delimiter` is for a header of one column, which shows none.
        """
        csv.field_size_limit(1 << 30)
        top = list(itertools.islice(lines, _HEADER_WITHIN))
        candidates = [
            (number, *found) for number, line in enumerate(top, 1) if (found := _as_header(line, is_header, delimiter))
        ]
        if candidates:
            self._header_line, self.delimiter, self.columns = candidates[0]
            for number, _, columns in candidates[1:]:
                if columns != self.columns and number <= self._header_line + _TITLE_LINES:
                    raise BadFile(
                        f"This could be the header, and so could line {number}. Remove the title, or name the columns.",
                        self._header_line,
                    )
            self._header = top[self._header_line - 1]
            self._lines = itertools.chain(top[self._header_line :], lines)
            return
        first = next((line.strip() for line in top if line.strip()), None)
        raise BadFile(f"No header has {wanted}. It begins: {first[:100]}" if first else "The file is empty.")

    def __iter__(self) -> Iterator[tuple[int, dict[str, str]]]:
        """Each row that is not empty, with its line, by `column_key`."""
        for line, cells, _ in self._tab_rows() if self.delimiter == "\t" else self._rows(self._lines):
            if "".join(cells[len(self.columns) :]).strip():
                mark = "a tab" if self.delimiter == "\t" else f"`{self.delimiter}`"
                raise BadFile(f"This row has more cells than the header. Put text with {mark} in quotes.", line)
            repeats_header = len(cells) > 1 and list(map(column_key, cells)) == self.columns
            if "".join(cells).strip() and not repeats_header:
                yield line, dict(itertools.zip_longest(self.columns, cells[: len(self.columns)], fillvalue=""))

    def require_once(self, *columns: str) -> None:
        for column in columns:
            if self.columns.count(column) > 1:
                raise BadFile(f"The header has `{column}` twice.", self._header_line)

    def _rows(self, lines: Iterable[str], *, quoted: bool = True) -> Iterator[tuple[int, list[str], list[str]]]:
        """Each row's first line's number, its cells, and the lines that it was made of."""
        lines, originals = itertools.tee(lines)
        reader = csv.reader(
            lines,
            delimiter=self.delimiter,
            quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
            skipinitialspace=f"{self.delimiter} " in self._header,
            strict=True,
        )
        done = 0
        try:
            for cells in reader:
                yield self._header_line + done + 1, cells, list(itertools.islice(originals, reader.line_num - done))
                done = reader.line_num
        except csv.Error:
            raise BadFile(
                "This row is not valid CSV: a cell begins with a quotation mark, and does not end with its match. "
                f"{_HOW_TO_QUOTE}",
                self._header_line + done + 1,
            ) from None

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
        return any(cell.lstrip().startswith('"') for cell in self._header.split("\t"))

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
