"""A backup's folder: what it holds, and the check that it is whole.

Its database is a SQLite file, whichever kind it came from. The manifest is written last, and vouches for
`SHA256SUMS`, which vouches for every other file.
"""

import hashlib
import os
import re
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_core.errors import HotpoolError
from hotpool_gateway.backup.database_copy import sqlite_at
from hotpool_gateway.batches.disk import AtomicFile, sync_folder
from hotpool_gateway.batches.journal import spool_path
from hotpool_gateway.batches.tables import SPOOLED, Status, batches, files, results
from hotpool_gateway.storage import migrations
from hotpool_gateway.storage.data_dir import KEPT, STAGING

DATABASE, SETTINGS = "hotpool.db", "settings.yaml"

_MANIFEST, _SUMS = "backup.json", "SHA256SUMS"
_FORMAT = 1
_SUM = re.compile(r"([0-9a-f]{64})  (\w[\w.-]*(?:/\w[\w.-]*){0,2})\n")


class Manifest(msgspec.Struct, kw_only=True):
    format: int = _FORMAT
    release: str
    revision: str
    taken_at: float
    secret_key: str  # a fingerprint
    rows: dict[str, int]
    missing: int  # files that the deployment had already lost
    late_gateways: int = 0  # their last usage records were not written yet
    sums: str = ""  # the digest of that file


class Needed(NamedTuple):
    name: str
    length: int | None = None  # of a file that may be growing: the part that the database knows


async def needed_files(database: AsyncConnection) -> AsyncIterator[Needed]:
    """What its rows refer to. Those of unfinished batches come first, because they last least long."""
    async with database.stream(sa.select(*batches.c["id", "status", "total"]).where(SPOOLED)) as rows:
        async for batch, status, total in rows:
            if total or status == Status.VALIDATING:
                yield Needed(f"batches/{batch}/{'lines' if total else 'input'}")
    spools = sa.select(results.c.batch, results.c.spool, sa.func.max(results.c.start + results.c.length))
    spools = spools.where(results.c.batch.in_(sa.select(batches.c.id).where(SPOOLED)))
    async with database.stream(spools.group_by(results.c.batch, results.c.spool)) as ends:
        async for batch, spool, end in ends:
            yield Needed(spool_path(Path("batches", batch), spool).as_posix(), end)
    async with database.stream_scalars(sa.select(files.c.id)) as names:
        async for name in names:
            yield Needed(f"files/{name}")


def require_apart(folder: Path, data_dir: Path) -> None:
    if any(folder.resolve().is_relative_to((data_dir / name).resolve()) for name in (*KEPT, STAGING)):
        raise HotpoolError(f"{folder} lies among the deployment's own files. Keep backups somewhere else.")


def seal(folder: Path, manifest: Manifest) -> None:
    """Make the folder's content durable, and a backup."""
    with (folder / _SUMS).open("x", newline="") as sums:
        for path in files_in(folder):
            if path != folder / _SUMS:
                sums.write(f"{_digest(path)}  {path.relative_to(folder).as_posix()}\n")
    manifest.sums = _digest(folder / _SUMS)
    make_durable(folder)
    with AtomicFile(folder / _MANIFEST) as file:
        file.write(msgspec.json.format(msgspec.json.encode(manifest)))
        file.finish()


def manifest_of(folder: Path) -> Manifest:
    try:
        manifest = msgspec.json.decode((folder / _MANIFEST).read_bytes(), type=Manifest)
    except (FileNotFoundError, NotADirectoryError):
        raise HotpoolError(f"{folder} is no finished backup: it has no {_MANIFEST}.") from None
    except msgspec.DecodeError as error:
        raise _damaged(folder, f"{_MANIFEST} cannot be read ({error})") from None
    if manifest.format != _FORMAT or manifest.revision > migrations.revisions()[-1]:
        raise HotpoolError(f"{folder} was written by a newer Hotpool ({manifest.release}). Restore it with that one.")
    return manifest


def contents(folder: Path) -> Iterator[tuple[str, str]]:
    """Each file's name and digest."""
    with (folder / _SUMS).open(newline="", errors="replace") as sums:
        for line in sums:
            if not (entry := _SUM.fullmatch(line)):
                raise _damaged(folder, f"{_SUMS} has a line that names no file of a backup")
            yield entry[2], entry[1]


async def verify(folder: Path) -> Manifest:
    manifest = manifest_of(folder)
    _require(folder, _SUMS, manifest.sums)
    for name, digest in contents(folder):
        _require(folder, name, digest)
    async with sqlite_at(folder / DATABASE) as database:
        if (verdict := await database.scalar(sa.text("PRAGMA integrity_check(1)"))) != "ok":
            raise _damaged(folder, f"SQLite says: {verdict}")
        await database.run_sync(migrations.revision_of)  # which refuses a schema that this release cannot make
        for table, count in manifest.rows.items():
            if await database.scalar(sa.select(sa.func.count()).select_from(sa.table(table))) != count:
                raise _damaged(folder, f"the table {table} lacks rows")
        missing = 0
        async for needed in needed_files(database):
            missing += not (folder / needed.name).is_file()
    if missing != manifest.missing:
        raise _damaged(folder, "it lacks files that its database names")
    return manifest


def files_in(folder: Path) -> Iterator[Path]:
    """One at a time: `Path.rglob` and `os.walk` would hold the names of a whole folder."""
    with os.scandir(folder) as entries:
        for entry in entries:
            yield from files_in(Path(entry)) if entry.is_dir() else [Path(entry)]


def make_durable(folder: Path) -> None:
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir():
                make_durable(Path(entry))
            else:
                with Path(entry).open("r+b") as file:
                    os.fsync(file.fileno())
    sync_folder(folder)


def _require(folder: Path, name: str, digest: str) -> None:
    if not (folder / name).is_file():
        raise _damaged(folder, f"{name} is missing")
    if _digest(folder / name) != digest:
        raise _damaged(folder, f"{name} has changed")


def _digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _damaged(folder: Path, how: str) -> HotpoolError:
    return HotpoolError(f"The backup in {folder} is damaged: {how}. Use another.")
