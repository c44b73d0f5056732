"""Writing files so that a crash or a full disk leaves none half written."""

import errno
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from hotpool_core.errors import ApiError
from hotpool_gateway.storage.data_dir import FOLDER_ID

NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class AtomicFile:
    """It appears under its name when it is finished, and is gone without a trace if its block ends before that."""

    def __init__(self, path: Path) -> None:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._path = path
        self._temporary = path.with_name(f".{path.name}.{secrets.token_hex(4)}")
        self._file: BinaryIO = self._temporary.open("xb")
        self.size = 0

    def __enter__(self) -> "AtomicFile":
        return self

    def __exit__(self, *_: object) -> None:
        self._temporary.unlink(missing_ok=True)
        with suppress(OSError):  # it flushes what a full disk has already refused
            self._file.close()

    def write(self, data: bytes | bytearray) -> None:
        self._file.write(data)
        self.size += len(data)

    def finish(self) -> None:
        self._file.flush()
        os.fsync(self._file.fileno())
        self._temporary.replace(self._path)
        sync_folder(self._path.parent)


def link_or_copy(source: Path, target: Path) -> None:
    """The same bytes under another name, so that deleting either cannot harm the other."""
    for folder in reversed(target.parents[:3]):
        folder.mkdir(mode=0o700, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:  # not every shared file system has hard links
        shutil.copyfile(source, target)
    sync_folder(target.parent)


def sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def size_of(working_file: Path) -> int:
    """Of a file in `data_dir/batches/ID`; 0 if it is gone. Raises `OSError` if it may only be out of reach."""
    try:
        with working_file.open("rb") as file:  # NFS may answer `stat` from its cache, but not `open`
            return os.fstat(file.fileno()).st_size
    except FileNotFoundError:
        batches = working_file.parent.parent
        if not (batches.parent / FOLDER_ID).exists() or (batches.is_symlink() and not batches.exists()):
            raise OSError(f"{batches} is not in the gateway's data folder; is it mounted?") from None
        return 0


def require_room(folder: Path, size: int) -> None:
    """Finding out by writing would leave the disk full for everyone, at each try."""
    if shutil.disk_usage(folder).free < size:
        raise OSError(errno.ENOSPC, f"{folder} has no room for {size:,} bytes")


@contextmanager
def reporting_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in NO_ROOM:
            raise
        message = "The gateway's disk is full, so nothing was stored. Tell the admins."
        raise ApiError(507, message, code="storage_full", headers={"x-should-retry": "false"}) from None
