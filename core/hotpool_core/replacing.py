"""Writes a file once its content is complete, without changing where it is or who may read it."""

import errno
import os
import secrets
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

PRIVATE = 0o600


@contextmanager
def replacing(path: Path, *, new_mode: int = 0o666, secret: bool = False) -> Iterator[IO[bytes]]:
    """A link is followed. A file that exists keeps its owner and permissions, but a `secret` is always private."""
    old = _status(path)
    if old and not stat.S_ISREG(old.st_mode):  # such as a pipe
        with path.open("wb") as file:
            yield file
        return
    if secret:
        old, new_mode = None, PRIVATE
    else:
        require_replaceable(path)
    target = path.resolve()
    draft = target.with_name(f".hotpool-{secrets.token_hex(8)}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, PRIVATE if old else new_mode)) as file:
            yield file
        if old and not _can_stand_in(draft, target):
            shutil.copyfile(draft, target)
            return
        if old:
            shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def require_replaceable(path: Path) -> None:
    """Raises the `OSError` that writing would, as far as that can be known beforehand."""
    old = _status(path)
    if old and stat.S_ISDIR(old.st_mode):
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    places = [path] if old else []
    if not old or stat.S_ISREG(old.st_mode):
        places.append(path.resolve().parent)
    for place in places:
        if not os.access(place, os.W_OK):
            code = errno.EACCES if place.exists() else errno.ENOENT
            raise OSError(code, os.strerror(code))


def _status(path: Path) -> os.stat_result | None:
    """Unlike `resolve`, this lets the kernel refuse a link that someone else has planted in a shared folder."""
    try:
        return path.stat()
    except FileNotFoundError:
        return None


def _can_stand_in(draft: Path, target: Path) -> bool:
    """A rename loses the old file's owner, group, access list and other names."""
    new, old = draft.stat(), target.stat()
    same_owners = (new.st_uid, new.st_gid) == (old.st_uid, old.st_gid)
    return same_owners and old.st_nlink == 1 and not _has_access_list(draft) and not _has_access_list(target)


def _has_access_list(path: Path) -> bool:
    if sys.platform == "linux":
        with suppress(OSError):
            return any(name.endswith(("_acl", "_acl_access")) for name in os.listxattr(path))
    return False
