"""Files and batches' folders in `data_dir` that the database does not know.

A crash leaves some. But so does a database that is older than its folder, and then they are people's results. So
they stay until they would have expired. What does not have the name and the kind that Hotpool gives is never touched.
"""

import asyncio
import logging
import re
import shutil
import stat
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

import sqlalchemy as sa

from hotpool_core.calendar import DAY, HOUR
from hotpool_gateway.batches.tables import BATCH, FILE, SERIAL_LENGTH, batches, files
from hotpool_gateway.storage.database import Database

log = logging.getLogger(__name__)

_FILE = re.compile(rf"{FILE}[0-9a-f]{{{SERIAL_LENGTH}}}[oe]?")
_TEMPORARY = re.compile(rf"\.{_FILE.pattern}\.[0-9a-f]{{8}}")
_BATCH = re.compile(rf"{BATCH}[0-9a-f]{{{SERIAL_LENGTH}}}")
_ABANDONED_AFTER = HOUR  # bytes are written before their row, by any gateway
_SMALL = 1 << 20


class Orphans:
    def __init__(self, database: Database, data_dir: Path) -> None:
        self._database = database
        self._files, self._batches = data_dir / "files", data_dir / "batches"
        self._reported: dict[Path, set[Path]] = {}

    async def remove(self, keep: float) -> None:
        await asyncio.to_thread(_remove_temporaries, self._files)
        for folder, name, is_kind, query in (
            (self._files, _FILE, stat.S_ISREG, sa.select(files.c.id)),
            (self._batches, _BATCH, stat.S_ISDIR, sa.select(batches.c.id).where(~batches.c.tidied)),
        ):
            known = {row.id for row in await self._database.read(query)}
            unknown = await asyncio.to_thread(_find, folder, name, is_kind, known)
            kept = await asyncio.to_thread(_remove_expired, unknown, keep)
            if kept - self._reported.get(folder, set()):
                log.warning(
                    "%d entries of %s, such as %s, are not in the database, which may be older than the folder. "
                    "Nobody can fetch them. Each is removed when it is as old as `batches.keep`",
                    len(kept),
                    folder,
                    min(kept).name,
                )
            self._reported[folder] = kept


def stored_in(data_dir: Path) -> list[Path]:
    """All of Hotpool's own, whether the database knows them or not."""
    kinds = ("files", _FILE, stat.S_ISREG), ("files", _TEMPORARY, stat.S_ISREG), ("batches", _BATCH, stat.S_ISDIR)
    return [path for folder, name, is_kind in kinds for path in _find(data_dir / folder, name, is_kind, set())]


def _find(folder: Path, name: re.Pattern[str], is_kind: Callable[[int], bool], known: set[str]) -> list[Path]:
    found = []
    for path in folder.glob("*"):
        with suppress(FileNotFoundError):
            if path.name not in known and name.fullmatch(path.name) and is_kind(path.lstat().st_mode):
                found.append(path)
    return found


def _remove_temporaries(folder: Path) -> None:
    for path in _find(folder, _TEMPORARY, stat.S_ISREG, set()):
        with suppress(FileNotFoundError):
            # A batch's error file may lie open and unwritten for as long as its output takes.
            if _age(path) > (DAY if path.stat().st_size < _SMALL else _ABANDONED_AFTER):
                _remove(path, "which was never finished")


def _remove_expired(paths: Iterable[Path], keep: float) -> set[Path]:
    """Returns those that stay, but for the new ones, whose rows may be on their way."""
    kept = set()
    for path in paths:
        with suppress(FileNotFoundError):
            if (age := _age(path)) > max(keep, _ABANDONED_AFTER):
                _remove(path, "which is not in the database, and is older than `batches.keep`")
            elif age > _ABANDONED_AFTER:
                kept.add(path)
    return kept


def _age(path: Path) -> float:
    """Adding to a file does not change its folder's time."""
    parts = [path, *path.iterdir()] if path.is_dir() else [path]
    return time.time() - max(part.lstat().st_mtime for part in parts)


def _remove(path: Path, why: str) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
    log.info("removed %s, %s", path, why)
