"""Text files as people save them: any common encoding and line ending."""

import gzip
import io
import json
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from hotpool_core.errors import HotpoolError

# These choose no reader. They name the mistake in an upload, which has no suffix, or in a file that was renamed.
_NOT_TEXT = {
    b"PK\x03\x04": "an Excel workbook or a zip archive",
    b"\xd0\xcf\x11\xe0": "an Excel workbook",
    b"%PDF-1.": "a PDF",
    b"%PDF-2.": "a PDF",
    b"PAR1\x15": "a Parquet file",
    b"{\\rtf1": "rich text",
}
JSON_ARRAY = "This is a JSON array, not JSON Lines. Write one object on each line: `jq -c '.[]'` does that."
_NUMBER = re.compile(r"[-+](\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_UNDECODED = re.compile("[\udc80-\udcff]")


class BadFile(HotpoolError):
    """The message does not name the file."""

    def __init__(self, problem: str, line: int | None = None) -> None:
        super().__init__(problem)
        self.line = line


class NotUnicode(BadFile):
    pass


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Gives the errors of a block the file's name."""
    try:
        yield
    except BadFile as error:
        raise HotpoolError(f"{path}{f', line {error.line}' if error.line else ''}: {error}") from None
    except OSError as error:
        raise HotpoolError(f"Cannot read {path}: {error.strerror}.") from None


def read_lines(path: Path, encoding: str | None = None, *, longest: int = 1 << 30) -> Iterator[str]:
    with path.open("rb") as raw:
        yield from lines_of(raw, encoding, longest=longest)


def lines_of(raw: io.BufferedReader, encoding: str | None = None, *, longest: int = 1 << 30) -> Iterator[str]:
    """With their endings. The file may be gzipped."""
    try:
        file = io.BufferedReader(gzip.GzipFile(fileobj=raw)) if raw.peek().startswith(b"\x1f\x8b") else raw
        start = file.peek()
        for signature, kind in _NOT_TEXT.items():
            if start.startswith(signature):
                raise BadFile(f"This is {kind}, not plain text. Save it as plain text in UTF-8; a table as CSV.")
        with io.TextIOWrapper(file, encoding or json.detect_encoding(start), "surrogateescape", newline="") as text:
            for number, line in enumerate(iter(partial(text.readline, longest + 1), ""), 1):
                if len(line) > longest:
                    is_array = line.lstrip().startswith("[")
                    raise BadFile(JSON_ARRAY if is_array else f"This line is over {longest:,} characters long.", number)
                if not line.isascii() and _UNDECODED.search(line):
                    raise NotUnicode(f"This is not {encoding or 'UTF-8'} text. Save the file as UTF-8.", number)
                yield line.removeprefix("\ufeff")  # files that were joined each bring a mark
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeError) as error:
        raise BadFile(f"The file is cut short or damaged: {error}.") from None


def as_text_cell(text: str) -> str:
    """For a CSV file: a spreadsheet would run some cells as formulas."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return f"'{text}" if is_formula else text


def without_colours(text: str) -> str:
    """Of a program that wrote for a terminal."""
    return re.sub(r"\x1b\[[0-9;?]*[A-Za-z]", "", text)
