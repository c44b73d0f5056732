"""`hotpool backup` and `hotpool restore`."""

import os
import time
from collections.abc import Coroutine
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from hotpool.cli.operator.event_loop import run
from hotpool.cli.terminal import SettingsFile, say, show
from hotpool_core.errors import HotpoolError

if TYPE_CHECKING:
    from hotpool_gateway.backup.archive import Manifest

T = TypeVar("T")


def backup(
    folder: Annotated[Path, typer.Argument(help="A new or an empty folder.", metavar="FOLDER")], config: SettingsFile
) -> None:
    """Make one consistent, private copy of a deployment. It may be running."""
    from hotpool_core.settings import load
    from hotpool_gateway.backup.taking import take_backup

    manifest = _privately("backup", take_backup(load(config), config, folder))
    say(f"Backed up to {folder}, and checked: {_summary(manifest)}.")


def restore(
    folder: Annotated[Path, typer.Argument(help="What `hotpool backup` wrote.", metavar="FOLDER")],
    config: SettingsFile,
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace a deployment that is there.")] = False,
) -> None:
    """Put a backup into the database, SQLite or PostgreSQL, and the data folder that the settings name."""
    from hotpool_core.settings import load
    from hotpool_gateway.backup.restoring import restore_backup

    restored = _privately("restore", restore_backup(load(config), folder, overwrite=overwrite))
    when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(restored.manifest.taken_at))
    say(f"Restored the backup of {when}: {_summary(restored.manifest)}.")
    if restored.set_aside:
        say(f"What it replaced is in {restored.set_aside}. That holds people's files: delete it when all is well.")
    if not restored.same_secret_key:
        say("The backup was made with another `secret_key`. Set that one, or people's personal keys will not work.")
    if restored.revoked:
        say(f"Keys that were revoked since the backup, and stay so: {restored.revoked}.")
    if restored.doubtful_keys:
        say("Nothing here tells whether these keys were revoked since the backup. Before you serve, end any that were,")
        say(f"with: hotpool keys revoke ID -c {config}")
        show(restored.doubtful_keys, ["id", "name", "person", "admin"], as_json=False)


def _privately(what: str, work: Coroutine[Any, Any, T]) -> T:
    from sqlalchemy.exc import DBAPIError

    os.umask(0o077)
    try:
        return run(work)
    except (OSError, DBAPIError) as error:
        raise HotpoolError(f"The {what} failed: {getattr(error, 'orig', error)}") from None


def _summary(manifest: "Manifest") -> str:
    names = {"keys": "keys", "usage_requests": "usage records", "files": "files", "batches": "batches"}
    counts = ", ".join(f"{label} {manifest.rows[table]:,}" for table, label in names.items())
    lost = f". The deployment had already lost {manifest.missing:,} of its files" if manifest.missing else ""
    late = (
        ". A gateway was behind with its usage records, so the last ones are missing" if manifest.late_gateways else ""
    )
    return counts + lost + late
