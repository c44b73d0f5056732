"""Reads a file that is one record: text, a PDF or an image."""

import base64
import io
from contextlib import closing
from functools import partial
from pathlib import PurePath

from hotpool.batch.disks import InputFile
from hotpool.batch.formats import naming_the_extra, parsing
from hotpool.batch.options import Options
from hotpool.batch.records import Record, Unanswerable
from hotpool_core.textfiles import BadFile, lines_of

COLUMNS = ("path", "name", "text")
_IMAGES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp", ".gif": "gif", ".bmp": "bmp"}
_IMAGES |= {".tif": "tiff", ".tiff": "tiff"}
_TEXTS = {".txt", ".md", ".markdown", ".rst", ".tex", ".xml", ".html", ".htm"}
ALWAYS = {".pdf", *_IMAGES}  # a text file outside a folder has a record on each line
_LARGEST = 64 << 20  # characters, or an image's bytes
_MOST_PAGES = 10_000
_HYPHEN = "\ufffe"  # PDFium's mark for one that ends a line
_TOO_LONG = f"It is too long for any model: over {_LARGEST:,} characters or bytes."


def read(file: InputFile, options: Options, *, alone: bool) -> Record:
    """In a folder that is the only input, a file goes by its path from there."""
    path = PurePath(file.path).relative_to(file.folder) if file.folder and alone else PurePath(file.path)
    values = {"path": path.as_posix(), "name": path.name, "text": ""}
    if file.suffix not in ALWAYS | _TEXTS and options.format != "document":
        problem = "Only text, Markdown, PDF and image files are read in a folder. Name the files, as in 'FOLDER/*.csv'."
        return Record(file.path, "", values, problem)
    return Record(file.path, "", values, load=partial(_load, file, options.encoding))


def _load(file: InputFile, encoding: str | None, record: Record) -> None:
    try:
        with file.open() as raw:
            if file.suffix in ALWAYS and file.path.lower().endswith(".gz"):
                raise BadFile("Only text is read from a .gz file. Unpack this one with `gunzip`.")
            if file.suffix in _IMAGES:
                record.image = _as_url(raw, _IMAGES[file.suffix])
            else:
                record.values["text"] = _pdf_text(raw, record) if file.suffix == ".pdf" else _text(raw, encoding)
    except OSError as error:
        raise BadFile(f"Cannot read it: {error.strerror}.") from None


def _as_url(raw: io.BufferedReader, kind: str) -> str:
    if not 0 < len(content := raw.read(_LARGEST + 1)) <= _LARGEST:
        raise Unanswerable(_TOO_LONG if content else "This file is empty.")
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _text(raw: io.BufferedReader, encoding: str | None) -> str:
    whole = io.StringIO()
    for line in lines_of(raw, encoding, longest=2 * _LARGEST):
        if whole.write(line) and whole.tell() > _LARGEST:
            raise Unanswerable(_TOO_LONG)
    if not (text := whole.getvalue()).strip():
        raise Unanswerable("This file is empty.")
    return text


def _pdf_text(raw: io.BufferedReader, record: Record) -> str:
    with naming_the_extra():
        import pypdfium2

    pages, size = list[str](), 0
    with parsing("a PDF", Unanswerable), closing(pypdfium2.PdfDocument(raw)) as pdf:
        if len(pdf) > _MOST_PAGES:
            raise Unanswerable(f"This PDF has over {_MOST_PAGES:,} pages.")
        for page in pdf:
            with closing(page):
                pages.append(page.get_textpage().get_text_range().replace("\r\n", "\n").replace(_HYPHEN, "-\n").strip())
            if (size := size + len(pages[-1])) > _LARGEST:
                raise Unanswerable(_TOO_LONG)
    if not size:
        raise Unanswerable("This PDF has no text. If it is a scan, run OCR on it first.")
    if not all(pages):
        record.remark = "PDFs with a page that has no text, which may be a scan"
    return "\n\n".join(filter(None, pages))
