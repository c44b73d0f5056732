"""Locks on files that many processes may hold together, which `filelock` does not have. Windows gets none."""

import os
import sys
from pathlib import Path
from typing import TextIO


def open_lock(path: Path) -> TextIO:
    """Closing it gives up its lock."""
    return os.fdopen(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), "r+")


def try_lock(file: TextIO, *, alone: bool) -> bool:
    if sys.platform != "win32":
        import fcntl

        try:
            fcntl.flock(file, (fcntl.LOCK_EX if alone else fcntl.LOCK_SH) | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True
