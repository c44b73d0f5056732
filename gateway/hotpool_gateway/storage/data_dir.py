"""The deployment's folder: what Hotpool keeps there, and that nobody else can read it."""

import os
import shutil
import stat
import sys
import tempfile
from fnmatch import fnmatch
from pathlib import Path
from typing import TextIO

from hotpool_core.errors import HotpoolError

FOLDER_ID = "folder.id"
SECRET_KEY = "secret.key"
IN_USE = "in-use.lock"
TRANSFERS = "transfers"  # files on their way to or from a cluster
STAGING = ".staging"
RESTORING = ".restoring"  # it exists while a restore has replaced only some of the deployment
# With the database, these are the deployment. All else in the folder can be made again.
KEPT = (FOLDER_ID, SECRET_KEY, "files", "batches", "patterns")
PATTERNS_LOCK = "patterns.lock"
PATTERNS = f"patterns/{'[0-9a-f]' * 16}.json"

_LEAST_FREE = 100 << 20
_OURS = (
    *KEPT,
    *(STAGING, RESTORING, "replaced-????????-??????*", "jobs", "hotpool.db*", "hotpool.log", "admin.key", "up.yaml"),
    *(IN_USE, TRANSFERS, PATTERNS_LOCK, "migrate.lock", "secret.lock", "serve.lock"),
)


def make_data_dir(folder: Path) -> None:
    """A folder that holds other things too, such as a home, keeps its mode. Our own entries are private in any case."""
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        (folder / "migrate.lock").touch(mode=0o600)
        entries = list(folder.iterdir())
        ours = [entry for entry in entries if any(fnmatch(entry.name, pattern) for pattern in _OURS)]
        if len(ours) == len(entries) and not folder.stat().st_mode & stat.S_ISVTX:
            make_private(folder)
        for entry in ours:
            if not make_private(entry) and all(path.stat().st_mode & 0o005 for path in (folder, entry)):
                raise HotpoolError(
                    f"Anyone can read {entry}, and only its owner can change that. Run `chmod o=` on it."
                )
    except OSError as error:
        raise HotpoolError(f"Cannot write to {folder}: {error.strerror}. Choose another `data_dir`.") from None


def disk_problem(folder: Path) -> str | None:
    try:
        with tempfile.TemporaryFile(dir=folder) as file:  # a quota does not show in the free space
            file.write(bytes(4096))
        disk = shutil.disk_usage(folder)
    except OSError as error:
        return f"Cannot write to {folder}: {error.strerror}."
    is_full = disk.free < min(_LEAST_FREE, disk.total / 20)
    return f"The disk of {folder} is full: {disk.free >> 20} MB are left." if is_full else None


def make_private(path: Path) -> bool:
    """False if it is not ours to change, as a volume may not be."""
    try:
        if (mode := stat.S_IMODE(path.stat().st_mode)) & 0o077:
            path.chmod(mode & ~0o077)
    except FileNotFoundError:
        pass
    except PermissionError:
        return False
    return True


def open_lock(path: Path) -> TextIO:
    """Closing it gives up its lock."""
    return os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+")


def try_lock(file: TextIO, *, alone: bool) -> bool:
    """`filelock` has no lock that many processes may hold together. Windows gets none."""
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
