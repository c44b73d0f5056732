"""Takes a backup beside running gateways, of this release or an older one, without their help.

The database is read as one snapshot, and the files that it names are copied first. If a gateway has removed one
meanwhile, a new snapshot is taken. Little is left to copy by then, since files never change and spools only grow.
"""

import asyncio
import errno
import shutil
import time
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings
from hotpool_gateway.accounting.usage.recorder import FLUSH_INTERVAL
from hotpool_gateway.backup import archive
from hotpool_gateway.backup.archive import Manifest, Needed, needed_files
from hotpool_gateway.backup.database_copy import copy_tables, sqlite_at
from hotpool_gateway.control.peers import Peers
from hotpool_gateway.process import deployment
from hotpool_gateway.storage import migrations
from hotpool_gateway.storage.data_dir import FOLDER_ID, PATTERNS, SECRET_KEY
from hotpool_gateway.storage.database import Database, sqlite_file
from hotpool_gateway.storage.vault import Vault

_MOST_SNAPSHOTS = 50
_LATEST_USAGE = 30  # seconds; a gateway that cannot write must not prevent a backup
_PIECE = 1 << 20


async def take_backup(settings: Settings, settings_file: Path, folder: Path) -> Manifest:
    """Call it with a umask that keeps files private."""
    if folder.exists() and not (folder.is_dir() and next(folder.iterdir(), None) is None):
        raise HotpoolError(f"{folder} exists. A backup needs a new or an empty folder.")
    archive.require_apart(folder, settings.data_dir)
    nothing = HotpoolError("These settings name no deployment: its database is empty. Check `database` and `data_dir`.")
    if not (sqlite_file(settings) or settings.data_dir).exists():
        raise nothing
    async with Database.as_it_is(settings) as database:
        if not await database.revision():
            raise nothing
        await deployment.require_together(database, settings.data_dir)
        folder.mkdir(parents=True, exist_ok=True)
        folder.chmod(0o700)
        try:
            late = await _until_usage_is_written(Peers(database))
            manifest = await _copy_deployment(database, settings, folder)
            manifest.late_gateways = late
            shutil.copyfile(settings_file, folder / archive.SETTINGS)
            archive.seal(folder, manifest)
            return await archive.verify(folder)
        except BaseException:
            for entry in folder.iterdir():
                shutil.rmtree(entry) if entry.is_dir() else entry.unlink()
            raise


async def _until_usage_is_written(peers: Peers) -> int:
    """That of all that the gateways have answered so far. Returns how many have not written theirs in time."""
    now = time.time()
    await asyncio.sleep(1.5 * FLUSH_INTERVAL)
    while True:
        await peers.read()
        late = sum((report.usage_written_until or now) < now for report in peers.others.values())
        if not late or time.time() > now + _LATEST_USAGE:
            return late
        await asyncio.sleep(0.2)


async def _copy_deployment(database: Database, settings: Settings, folder: Path) -> Manifest:
    source, copies, missed_before = settings.data_dir, folder / ".copying", set[str]()
    copies.mkdir()
    for _ in range(_MOST_SNAPSHOTS):
        async with database.snapshot() as snapshot:
            taken_at = time.time()
            missed = {file.name async for file in needed_files(snapshot) if not _catch_up(file, source, copies)}
            if missed <= missed_before:  # a row outlives no file for long, so those were lost before we came
                manifest = await _copy_database(snapshot, settings, folder, taken_at, len(missed))
                break
        missed_before = missed
    else:
        raise HotpoolError("Files were removed faster than they could be copied. Try again.")
    async with sqlite_at(folder / archive.DATABASE) as copy:
        async for name, _length in needed_files(copy):
            if name not in missed:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (copies / name).rename(folder / name)
    shutil.rmtree(copies)
    for path in (source / FOLDER_ID, source / SECRET_KEY, *source.glob(PATTERNS)):
        _catch_up(Needed(path.relative_to(source).as_posix()), source, folder)
    return manifest


async def _copy_database(
    snapshot: AsyncConnection, settings: Settings, folder: Path, taken_at: float, missing: int
) -> Manifest:
    async with sqlite_at(folder / archive.DATABASE) as copy:
        return Manifest(
            release=version("hotpool"),
            revision=str(await snapshot.run_sync(migrations.revision_of)),
            taken_at=taken_at,
            secret_key=Vault.of(settings).fingerprint,
            rows=await copy_tables(snapshot, copy),
            missing=missing,
        )


def _catch_up(file: Needed, source: Path, target: Path) -> bool:
    """Add to the copy what it lacks. False if the original is gone, or is cut short."""
    copy = target / file.name
    if copy.exists() and copy.stat().st_size >= (file.length or 0):
        return True
    try:
        with (source / file.name).open("rb") as original:
            copy.parent.mkdir(parents=True, exist_ok=True)
            with copy.open("ab") as output:
                original.seek(output.tell())
                while piece := original.read(min(_PIECE, file.length - output.tell()) if file.length else _PIECE):
                    output.write(piece)
                return output.tell() >= (file.length or 0)
    except OSError as error:
        if error.errno not in (errno.ENOENT, errno.ESTALE):  # NFS says that of a file that another host removes
            raise
        with suppress(FileNotFoundError):
            copy.unlink()
        return False
