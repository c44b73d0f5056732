"""Text files as people save them: any common encoding and line ending."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO

from hotpool_core.errors import HotpoolError

_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_TEXT = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"%PDF-": "a PDF",
    b"PAR1": "a Parquet file",
    b"{\\rtf": "rich text",
}
JSON_ARRAY = "This is a JSON array, not JSON Lines. Write one object on each line: `jq -c '.[]'` does that."
_NUMBER = re.compile(r"[-+]\d+(\.\d+)?")
_UNDECODED = re.compile("[\udc80-\udcff]")


class BadFile(HotpoolError):
    """The message does not name the file."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Gives the errors of a block the file's name."""
    try:
        yield
    except BadFile as error:
        raise HotpoolError(f"{path}{f', line {error.line}' if error.line else ''}: {error}") from None
    except OSError as error:
        raise HotpoolError(f"Cannot read {path}: {error.strerror}.") from None


def encoding_of(start: bytes) -> str:
    """From a file's first bytes."""
    for magic, what in _NOT_TEXT.items():
        if start.startswith(magic):
            raise BadFile(f"This is {what}, not text. Save it as CSV or JSON Lines, in UTF-8.")
    for bom, name in _BOMS:
        if start.startswith(bom):
            return name
    if b"\0" in start[:2] and len(start) > 1:
        return "utf-16-be" if start[0] == 0 else "utf-16-le"
    return "utf-8-sig"


def read_lines(path: Path, encoding: str | None = None, *, longest: int = 1 << 30) -> Iterator[str]:
    """With their endings. The file may be gzipped."""
    with path.open("rb") as raw:
        try:
            file: IO[bytes] = io.BufferedReader(gzip.GzipFile(fileobj=raw)) if raw.peek(2)[:2] == b"\x1f\x8b" else raw
            assert isinstance(file, io.BufferedReader)
            text = io.TextIOWrapper(file, encoding or encoding_of(file.peek(8)), "surrogateescape", newline="")
            for number, line in enumerate(iter(partial(text.readline, longest + 1), ""), 1):
                if len(line) > longest:
                    is_array = line.lstrip().startswith("[")
                    raise BadFile(JSON_ARRAY if is_array else f"This line is over {longest:,} characters long.", number)
                if not line.isascii() and _UNDECODED.search(line):
                    raise BadFile("This is not UTF-8 text. Save the file as UTF-8.", number)
                yield line.removeprefix("\ufeff")  # files that were joined each bring a mark
        except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
            raise BadFile(f"The file is cut short or damaged: {error}.") from None


def as_text_cell(text: str) -> str:
    """For a CSV file: a spreadsheet would run some cells as formulas."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text
