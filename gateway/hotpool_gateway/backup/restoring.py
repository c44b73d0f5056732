"""Puts a backup into the database and the folder that the settings name.

All of it is made ready beside the deployment first. What it replaces is set aside, not deleted.
"""

import json
import os
import shutil
import tempfile
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings
from hotpool_gateway.backup import archive
from hotpool_gateway.backup.archive import Manifest
from hotpool_gateway.backup.database_copy import copy_tables, sqlite_at
from hotpool_gateway.backup.revocations import Revocations, revoke_again
from hotpool_gateway.batches.disk import sync_folder
from hotpool_gateway.batches.orphans import stored_in
from hotpool_gateway.console.sessions import sessions
from hotpool_gateway.control.joining import folder_lock
from hotpool_gateway.control.peers import Peers, gateways
from hotpool_gateway.identity import audit
from hotpool_gateway.identity.keys import keys
from hotpool_gateway.process import deployment
from hotpool_gateway.storage import facts
from hotpool_gateway.storage.data_dir import FOLDER_ID, KEPT, PATTERNS, RESTORING, SECRET_KEY, STAGING
from hotpool_gateway.storage.database import Database, DatabaseUnavailable, sqlite_file
from hotpool_gateway.storage.vault import Vault


@dataclass
class Restored:
    manifest: Manifest
    revoked: int
    doubtful_keys: list[dict[str, Any]]
    same_secret_key: bool
    set_aside: Path | None


@dataclass
class _Occupant:
    """A database that holds a deployment. Of a damaged one, nothing is known."""

    settings: Settings
    revocations: Revocations
    at_home: bool = False


async def restore_backup(settings: Settings, folder: Path, *, overwrite: bool) -> Restored:
    """Call it with a umask that keeps files private."""
    manifest, data_dir = await archive.verify(folder), settings.data_dir
    archive.require_apart(folder, data_dir)
    with folder_lock(settings, alone=True):
        if (file := sqlite_file(settings)) and not os.access(file.parent, os.W_OK):
            raise HotpoolError(f"Cannot write the database {file}. Check `database`.")
        occupants = [found for each in _databases(settings) if (found := await _occupant(each))]
        occupied = bool(occupants) or bool(_kept_in(data_dir))
        if occupied and not overwrite:
            where = "This database" if occupants and occupants[0].settings is settings else data_dir
            raise HotpoolError(f"{where} holds a deployment. Give --overwrite to replace it with the backup.")
        shutil.rmtree(staging := data_dir / STAGING, ignore_errors=True)
        try:
            _stage(folder, staging)
            revoked, doubtful = await _bring_up_to_date(staging / archive.DATABASE, manifest, occupants)
            aside = await _put_in_place(settings, staging, occupants)
        finally:
            shutil.rmtree(staging, ignore_errors=True)
    return Restored(manifest, revoked, doubtful, Vault.of(settings).fingerprint == manifest.secret_key, aside)


def _databases(settings: Settings) -> list[Settings]:
    """A site that moves to PostgreSQL still has its SQLite database in the folder."""
    before = settings.model_copy(update={"database": None})
    return [settings] if sqlite_file(before) == sqlite_file(settings) else [settings, before]


async def _occupant(settings: Settings) -> _Occupant | None:
    if (file := sqlite_file(settings)) and not file.exists():
        return None
    try:
        async with Database.as_it_is(settings) as database:
            if not await database.revision():
                return None
            if running := await Peers(database).living():
                raise HotpoolError(f"A gateway on {running[0].host} uses this database. Stop all of them first.")
            async with database.snapshot() as connection:
                if not await deployment.has_served(connection) and not await connection.scalar(sa.select(keys.c.id)):
                    return None  # `check` made its tables
                revocations = await Revocations.of(connection)
            return _Occupant(settings, revocations, not await deployment.is_away(database, settings))
    except (DatabaseUnavailable, sa.exc.DatabaseError):
        if not file:
            raise
        return _Occupant(settings, Revocations())


def _stage(backup: Path, staging: Path) -> None:
    for name, _ in archive.contents(backup):
        (staging / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(backup / name, staging / name)


async def _bring_up_to_date(
    file: Path, manifest: Manifest, occupants: list[_Occupant]
) -> tuple[int, list[dict[str, Any]]]:
    async with sqlite_at(file) as database:
        outcome = await revoke_again(database, [occupant.revocations for occupant in occupants])
        await database.execute(sessions.delete())  # people may have signed out since
        await _keep_only_demand(database, manifest.taken_at)
        await database.execute(audit.entry(audit.OPERATOR, "backup.restore", "deployment", taken_at=manifest.taken_at))
        # The jobs are its own only if it takes the place of the very deployment that started them.
        own = await facts.recall(database, deployment.ID)
        if not any(occupant.at_home and occupant.revocations.deployment == own for occupant in occupants):
            await deployment.begin_anew(database)
            file.with_name(FOLDER_ID).write_text(folder_id := deployment.new_folder_id())
            await facts.note(database, deployment.FOLDER, folder_id)
        await facts.note(database, deployment.HOME, None)
    return outcome


async def _keep_only_demand(database: AsyncConnection, taken_at: float) -> None:
    """The backup's gateways are gone. Their reports still tell how long each model has been idle."""
    for row in (await database.execute(gateways.delete().returning(gateways))).all():
        if demand := json.loads(row.report).get("demand"):
            values = {
                "id": row.id,
                "seen_at": min(row.seen_at, taken_at - 60),
                "report": json.dumps({"demand": demand}),
            }
            await database.execute(gateways.insert().values(values))


async def _put_in_place(settings: Settings, staging: Path, occupants: list[_Occupant]) -> Path | None:
    data_dir, staged, target = settings.data_dir, staging / archive.DATABASE, sqlite_file(settings)
    aside = Path(tempfile.mkdtemp(prefix=time.strftime("replaced-%Y%m%d-%H%M%S-"), dir=data_dir))
    try:
        archive.make_durable(staging)
        if not target:
            await _replace_postgresql(
                settings, staged, aside, keep=any(each.settings is settings for each in occupants)
            )
        (data_dir / RESTORING).touch()
        sync_folder(data_dir)
        prefix = "unused-" if (aside / archive.DATABASE).exists() else ""
        for file in filter(None, map(sqlite_file, _databases(settings))):
            for path in filter(Path.exists, (Path(f"{file}{ending}") for ending in ("", "-wal", "-shm"))):
                shutil.move(path, aside / f"{prefix}{path.name}")
        for path in _kept_in(data_dir):
            (place := aside / path.parent.relative_to(data_dir)).mkdir(exist_ok=True)
            shutil.move(path, place)
        for path in filter(Path.exists, (staging / name for name in KEPT)):
            _move_in(path, data_dir / path.name)
        if target:
            _move_in(staged, target)
        sync_folder(data_dir)
        (data_dir / RESTORING).unlink()
    except OSError as error:
        if not (data_dir / RESTORING).exists():
            raise
        message = f"The restore broke off: {error}. Mend that, and run it again. What it has replaced is in {aside}."
        raise HotpoolError(message) from None
    finally:
        with suppress(OSError):  # unless it holds something
            aside.rmdir()
    return aside if aside.exists() else None


async def _replace_postgresql(settings: Settings, staged: Path, aside: Path, *, keep: bool) -> None:
    async with Database.as_it_is(settings) as database:
        if keep:
            async with database.snapshot() as old, sqlite_at(aside / archive.DATABASE) as copy:
                await copy_tables(old, copy)
        async with database.alone() as connection, sqlite_at(staged) as backup:
            await copy_tables(backup, connection)
            (settings.data_dir / RESTORING).touch()


def _kept_in(data_dir: Path) -> list[Path]:
    marks = filter(Path.exists, (data_dir / FOLDER_ID, data_dir / SECRET_KEY))
    return [*marks, *data_dir.glob(PATTERNS), *stored_in(data_dir)]


def _move_in(new: Path, place: Path) -> None:
    """A folder that exists stays: it may be a link or a mount, or hold someone's own files."""
    if place.is_dir():
        for entry in new.iterdir():
            shutil.move(entry, place)
        sync_folder(place)
    else:
        shutil.move(new, place)
