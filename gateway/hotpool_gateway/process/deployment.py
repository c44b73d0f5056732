"""What makes a database, a folder, jobs and Redis keys one deployment's own.

The database knows its folder by the id in that folder. Jobs and Redis keys carry the deployment's id. A copy of the
database would have that id too, so the database also knows its home, and away from there it takes a new id.
"""

import json
import logging
import secrets
import socket
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import msgspec
import sqlalchemy as sa
from sqlalchemy.ext.asyncio import AsyncConnection

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings
from hotpool_gateway.batches.tables import files
from hotpool_gateway.control import joining
from hotpool_gateway.control.jobs import end_job
from hotpool_gateway.control.lease import leader
from hotpool_gateway.control.peers import Peers, Report, gateways
from hotpool_gateway.control.tables import jobs
from hotpool_gateway.storage.data_dir import FOLDER_ID, IN_USE, RESTORING, open_lock, try_lock
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.facts import SqlSharedState, note, recall
from hotpool_gateway.storage.vault import kept_in

log = logging.getLogger(__name__)

ID, FOLDER, HOME, COPIED_AT = "deployment", "folder", "home", "copied at"

_SERVER_AND_DATABASE = sa.text(
    "SELECT system_identifier || '/' || oid FROM pg_control_system(), pg_database WHERE datname = current_database()"
)


@asynccontextmanager
async def taking_up(database: Database, settings: Settings) -> AsyncIterator[str]:
    """For a gateway's life. It brings the database to this release's schema, and yields the deployment's id.

    Neither can be undone, so whatever else may refuse the start comes first.
    """
    await require_together(database, settings.data_dir)
    if known := await SqlSharedState(database).recall(ID):
        await joining.require_welcome(database, settings, known)
    away = await is_away(database, settings)
    with open_lock(settings.data_dir / IN_USE) as in_use:
        async with database.alone() as connection:
            here = await _place(connection, settings)
            if await recall(connection, ID) is None:
                log.info("a new deployment begins in %s", settings.data_dir)
                await note(connection, ID, secrets.token_hex(8))
            elif away and await recall(connection, HOME) != here:  # or a process that starts beside us has done this
                require_original_elsewhere(settings.data_dir)
                log.warning("this deployment was copied or moved, so it leaves its old jobs alone and starts its own")
                await begin_anew(connection)
            await note(connection, HOME, here)
            await note(connection, FOLDER, kept_in(settings.data_dir / FOLDER_ID))
            try_lock(in_use, alone=False)
            deployment = str(await recall(connection, ID))
        await database.migrate()
        await _leave_the_originals_jobs(database)
        yield deployment


@asynccontextmanager
async def opened(settings: Settings, *, any_release: bool = False) -> AsyncIterator[Database]:
    """For an operator's command. On a host that does not have the folder, the database is taken on trust."""
    async with Database.as_it_is(settings) as database:
        if (settings.data_dir / FOLDER_ID).exists():
            await require_together(database, settings.data_dir)
        await (database.made() if any_release else database.require_this_release())
        yield database


async def require_together(database: Database, folder: Path) -> None:
    """An empty database gets its tables, unless the folder is in use."""
    if (folder / FOLDER_ID).exists() and not (folder / RESTORING).exists() and not await database.revision():
        raise _anothers(folder)
    await database.made()
    async with database.alone() as connection:
        await _require_own_folder(connection, folder)


def require_original_elsewhere(folder: Path) -> None:
    """For a copy of a database, which would take the original's folder for its own."""
    with open_lock(folder / IN_USE) as in_use:
        if not try_lock(in_use, alone=True):
            raise HotpoolError(
                f"{folder} belongs to another database, of which this one is a copy. Give the copy a `data_dir` of its "
                "own, with `hotpool backup` and `hotpool restore`."
            )


async def is_away(database: Database, settings: Settings) -> bool:
    """Beside gateways that run on it, a database is no copy: its `public_url` is being changed, a process at a time."""
    return not await _is_at_home(database, settings) and not await Peers(database).living()


async def begin_anew(connection: AsyncConnection) -> None:
    """With any release's schema. Its jobs are left to the original once a gateway has migrated that."""
    await note(connection, ID, secrets.token_hex(8))
    await note(connection, COPIED_AT, str(time.time()))


async def _leave_the_originals_jobs(database: Database) -> None:
    """If the original is gone, their nodes exit when they find no gateway that knows them."""
    async with database.alone() as connection:
        if copied_at := await recall(connection, COPIED_AT):
            last_known = sa.func.coalesce(*jobs.c["charged_until", "joined_at", "created_at"])
            theirs = sa.select(jobs.c.id, last_known).where(
                jobs.c.ended_at.is_(None), jobs.c.created_at < float(copied_at)
            )
            for job, at in (await connection.execute(theirs)).all():
                await end_job(connection, job, "the deployment was copied or moved", failed=False, at=at)
            await note(connection, COPIED_AT, None)


def new_folder_id() -> str:
    return secrets.token_hex(16)


async def has_served(connection: AsyncConnection) -> bool:
    return bool(await recall(connection, FOLDER) or await connection.scalar(sa.select(leader.c.epoch)))


async def _require_own_folder(connection: AsyncConnection, folder: Path) -> None:
    """Hotpool removes from its folder what its database does not know, so the two must belong together."""
    if (folder / RESTORING).exists():
        raise HotpoolError(f"A restore into {folder} broke off. Run `hotpool restore --overwrite` again.")
    mark = folder / FOLDER_ID
    found = mark.read_text().strip() if mark.exists() else None
    expected = await recall(connection, FOLDER) or await _folder_by_its_files(connection, folder, found)
    if found == expected:
        return
    if found:
        raise _anothers(folder)
    raise HotpoolError(
        f"This database has another `data_dir` than {folder}. Correct that, or mount it: all gateways must share it. "
        f"If it is lost for good and you have no backup, write `{expected}` into {mark}."
    )


def _anothers(folder: Path) -> HotpoolError:
    return HotpoolError(
        f"{folder} belongs to another database, and holds its files. Correct `database`, or choose another "
        "`data_dir`. To move to another database, use `hotpool backup` and `hotpool restore`."
    )


async def _folder_by_its_files(connection: AsyncConnection, folder: Path, found: str | None) -> str | None:
    """The id that this folder should have, for a database that has not noted one."""
    if not await has_served(connection):
        return None
    known = set(await connection.scalars(sa.select(files.c.id)))
    there = {path.name for path in folder.glob("files/file-*")}
    if known & there or not (there or (known and not found)):
        return found
    return new_folder_id()


async def _is_at_home(database: Database, settings: Settings) -> bool:
    async with database.snapshot() as connection:
        if home := await recall(connection, HOME):
            return home == await _place(connection, settings)
        # Until a home is noted, only the reports that running gateways left in it give a copy away.
        reports = map(msgspec.json.Decoder(Report).decode, await connection.scalars(sa.select(gateways.c.report)))
        places = {(report.host, report.data_dir) for report in reports if report.data_dir}  # some hold only demand
        return not places or (socket.gethostname(), str(settings.data_dir)) in places


async def _place(connection: AsyncConnection, settings: Settings) -> str:
    """PostgreSQL is asked, since hosts may know it by different addresses, and a standby that takes over is no copy."""
    if connection.dialect.name == "sqlite":
        # A container gets a new host name at each start, so that counts only where no URL tells a copy apart.
        host = "" if settings.public_url else f"{socket.gethostname()}:"
        database = f"{host}{Path(str(connection.engine.url.database)).resolve()}"
    else:
        database = str(await connection.scalar(_SERVER_AND_DATABASE))
    return json.dumps({"public_url": settings.public_url, "database": database})
