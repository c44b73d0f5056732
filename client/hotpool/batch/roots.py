"""One person's folder on a cluster. The service's account can reach everyone's, so this is all that parts them.

The person may change their folder at any moment. So a path is first resolved, and then opened one name at a time
without following a link: one that appears in between makes the opening fail.
"""

import errno
import io
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from fnmatch import fnmatchcase
from pathlib import Path, PurePath
from typing import IO

from hotpool.batch.disks import Disk

_PASSING = getattr(os, "O_PATH", os.O_RDONLY)  # through a folder, which needs no right to list it


class Root(Disk):
    def __init__(self, base: str, own: str) -> None:
        """`base` is the operator's. `own` begins with the name that has the person's in it, and is not trusted."""
        self._shown = PurePath(base, own)
        self._base = Path(base).resolve()
        self._root = self._base / own

    def matches(self, pattern: str) -> list[str]:
        """Only the last name may have a wildcard."""
        with suppress(FileNotFoundError):
            self.status(pattern)
            return [pattern]
        folder, name = PurePath(pattern).parent, PurePath(pattern).name
        found = [each for each, is_folder in self.entries(str(folder)) if not is_folder and fnmatchcase(each, name)]
        return [str(folder / each) for each in sorted(found) if name.startswith(".") or not each.startswith(".")]

    def status(self, path: str) -> os.stat_result:
        with self._parent_of(path) as (folder, name):
            return os.stat(name, dir_fd=folder, follow_symlinks=False)

    def is_folder(self, path: str) -> bool:
        return stat.S_ISDIR(self.status(path).st_mode)

    def entries(self, folder: str) -> list[tuple[str, bool]]:
        opened = self._open(folder, os.O_DIRECTORY)
        try:
            with os.scandir(opened) as found:
                return [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in found]
        finally:
            os.close(opened)

    def open(self, path: str) -> io.BufferedReader:
        opened = self._open(path, os.O_NONBLOCK)  # or a pipe would be waited for
        found = os.fstat(opened)
        if stat.S_ISREG(found.st_mode) and found.st_nlink == 1:
            return io.BufferedReader(io.FileIO(opened))
        os.close(opened)
        if stat.S_ISREG(found.st_mode):
            raise OSError(errno.EPERM, "it has a hard link, so it may be someone else's. Make a copy of it")
        raise OSError(errno.EPERM, "it is not a plain file")

    def require_replaceable(self, path: str) -> None:
        with suppress(FileNotFoundError):
            if not stat.S_ISREG(self.status(path).st_mode):
                raise OSError(errno.EISDIR, "it is not a plain file")
        with self._parent_of(path) as (folder, _), _draft(folder):
            pass

    @contextmanager
    def replacing(self, path: str) -> Iterator[IO[bytes]]:
        self.require_replaceable(path)
        with self._parent_of(path) as (folder, name), _draft(folder) as (draft, file):
            yield file
            file.flush()
            os.fsync(file.fileno())
            os.replace(draft, name, src_dir_fd=folder, dst_dir_fd=folder)

    def _open(self, path: str, flags: int) -> int:
        with self._parent_of(path) as (folder, name):
            return os.open(name, os.O_RDONLY | os.O_NOFOLLOW | flags, dir_fd=folder)

    @contextmanager
    def _parent_of(self, path: str) -> Iterator[tuple[int, str]]:
        """The folder that it lies in, opened, and its name there."""
        *folders, name = self._resolved(path).relative_to(self._base).parts
        opened = os.open(self._base, _PASSING | os.O_DIRECTORY)
        try:
            for each in folders:
                inner = os.open(each, _PASSING | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=opened)
                os.close(opened)
                opened = inner
            yield opened, name
        finally:
            os.close(opened)

    def _resolved(self, path: str) -> Path:
        if not os.path.lexists(self._root):
            raise OSError(errno.EPERM, f"your folder, {self._shown}, does not exist. Ask the admins to make it")
        if "\0" not in path and ".." not in PurePath(path).parts:
            typed = self._shown / path
            # Without asking the disk about anything else, whose answer would tell what is there.
            start = next((each for each in (self._shown, self._root) if typed.is_relative_to(each)), None)
            if start and (real := Path(os.path.realpath(self._root / typed.relative_to(start)))).is_relative_to(
                self._root
            ):
                return real
        raise OSError(errno.EPERM, f"it leads outside your folder, {self._shown}")


@contextmanager
def _draft(folder: int) -> Iterator[tuple[str, IO[bytes]]]:
    """The folder's group, or its default access list, says who else may read it."""
    name = f".hotpool-{secrets.token_hex(8)}"
    opened = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o660, dir_fd=folder)
    try:
        with os.fdopen(opened, "wb") as file:
            yield name, file
    finally:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)
