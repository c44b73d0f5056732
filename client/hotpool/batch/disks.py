"""Where input lies and output goes: this machine's disk, or one person's folder on a cluster (`roots.py`)."""

import glob
import io
import os
import re
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from pathlib import Path, PurePath
from typing import IO, NamedTuple

from hotpool_core.errors import HotpoolError
from hotpool_core.replacing import replacing, require_replaceable
from hotpool_core.textfiles import BadFile

_DEEPEST = 50
_LITTER = re.compile(r"\..*|~\$.*|__MACOSX|thumbs\.db|desktop\.ini", re.IGNORECASE | re.DOTALL)


class Disk:
    """This machine's. Each method may raise `OSError`."""

    def matches(self, pattern: str) -> list[str]:
        """For patterns that were quoted, or typed in a shell that expands none. Only a whole name finds a folder."""
        if (literal := Path(pattern).expanduser()).exists():
            return [str(literal)]
        return sorted(path for path in glob.glob(str(literal), recursive=True) if not self.is_folder(path))  # noqa: PTH207

    def status(self, path: str) -> os.stat_result:
        return Path(path).stat()

    def is_folder(self, path: str) -> bool:
        return Path(path).is_dir()

    def is_same(self, path: str, other: str) -> bool:
        try:
            return os.path.samestat(self.status(path), self.status(other))
        except OSError:
            return False

    def entries(self, folder: str) -> list[tuple[str, bool]]:
        """Each name, and whether it is a folder. A link to one is not, since it may lead in a circle."""
        with os.scandir(folder) as found:
            return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in found]

    def open(self, path: str) -> io.BufferedReader:
        return Path(path).open("rb")

    def require_replaceable(self, path: str) -> None:
        require_replaceable(Path(path))

    def replacing(self, path: str) -> AbstractContextManager[IO[bytes]]:
        return replacing(Path(path))


class InputFile(NamedTuple):
    disk: Disk
    path: str
    folder: str | None = None  # that it was found in

    @property
    def suffix(self) -> str:
        return suffix_of(self.path)

    def open(self) -> io.BufferedReader:
        return self.disk.open(self.path)


def suffix_of(path: str) -> str:
    return PurePath(PurePath(path).name.lower().removesuffix(".gz")).suffix


def expand(disk: Disk, patterns: Iterable[str]) -> list[str]:
    paths: list[str] = []
    for pattern in patterns:
        try:
            found = disk.matches(pattern)
        except OSError as error:
            raise HotpoolError(f"Cannot read {pattern}: {error.strerror}.") from None
        if not found:
            raise HotpoolError(f"No file matches {pattern}.")
        paths += found
    return list(dict.fromkeys(paths))


def files_in(disk: Disk, top: str, folder: str = "", depth: int = 0) -> Iterator[InputFile]:
    """In order of their names, without what systems and editors leave lying about."""
    if depth > _DEEPEST:
        raise BadFile(f"It has folders within folders over {_DEEPEST} deep.")
    for name, is_folder in sorted(disk.entries(folder or top), key=lambda entry: _in_natural_order(entry[0])):
        if not _LITTER.fullmatch(name):
            path = str(PurePath(folder or top, name))
            yield from files_in(disk, top, path, depth + 1) if is_folder else [InputFile(disk, path, top)]


def _in_natural_order(name: str) -> tuple[list[str], str]:
    """So that 2.pdf comes before 10.pdf."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"(\d+)", name.casefold())], name
