"""The kinds of file that a batch reads and writes. Those that take a large library load it only when they are used."""

from collections.abc import Iterator
from contextlib import contextmanager

from hotpool_core.errors import HotpoolError
from hotpool_core.textfiles import BadFile

SHEET_ROWS = 1 << 20  # the most that Excel takes
_EXTRAS = {"pyarrow": ("Parquet", "parquet"), "openpyxl": ("Excel", "excel"), "pypdfium2": ("PDF", "pdf")}


@contextmanager
def naming_the_extra() -> Iterator[None]:
    """Around an import."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := (error.name or "").partition(".")[0]) not in _EXTRAS:
            raise
        kind, extra = _EXTRAS[library]
        raise HotpoolError(
            f"{kind} files need the extra `hotpool-client[{extra}]`. Install that, or run: pip install {library}"
        ) from None


@contextmanager
def parsing(kind: str, raised: type[BadFile] = BadFile) -> Iterator[None]:
    """These libraries raise errors of every class for a file that is damaged."""
    try:
        yield
    except HotpoolError:
        raise
    except Exception as error:
        raise raised(f"This is not {kind} that can be read: {str(error)[:200].rstrip('.')}.") from None
