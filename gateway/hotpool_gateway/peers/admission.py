"""Whether a process may start beside those that already run."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from filelock import FileLock, Timeout

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings
from hotpool_gateway.database import make_data_dir
from hotpool_gateway.peers.roll import REPORT_INTERVAL, Report, Roll

NEEDS_REDIS = (
    "More than one gateway process needs `redis`: without it each would have its own limits, tool cache and responses."
)


@contextmanager
def folder_lock(settings: Settings) -> Iterator[None]:
    """Shared with Redis, and else exclusive. Releases without a leader's lease know only this lock."""
    make_data_dir(settings.data_dir)
    path = settings.data_dir / "serve.lock"
    with ExitStack() as stack:
        try:
            if settings.redis and sys.platform != "win32":
                import fcntl

                fcntl.flock(stack.enter_context(path.open("a+")), fcntl.LOCK_SH | fcntl.LOCK_NB)
            else:
                stack.enter_context(FileLock(path).acquire(blocking=False))
        except (Timeout, BlockingIOError):
            message = f"Another Hotpool uses {settings.data_dir}. Stop it, or use another data folder. {NEEDS_REDIS}"
            raise HotpoolError(message) from None
        yield


async def join(roll: Roll, own: Report) -> None:
    """Raises `HotpoolError` if a live process cannot work with this one."""
    await roll.read()
    if not own.shares:  # we have the folder to ourselves, so whoever had it before has crashed
        place = own.host, own.data_dir
        await roll.strike(*(name for name, other in roll.others.items() if (other.host, other.data_dir) == place))
    await roll.exchange(own)
    if any(_conflict(own, other) for other in roll.others.values()):
        before = roll.seen_at
        for _ in range(3):  # to tell the living from the lately dead
            await asyncio.sleep(REPORT_INTERVAL)
            await roll.exchange(own)
        for name, other in roll.others.items():
            if roll.seen_at[name] != before.get(name) and (conflict := _conflict(own, other)):
                await roll.strike(roll.id)
                raise HotpoolError(f"Another Hotpool, on {other.host}, uses this database. {conflict}")


def _conflict(own: Report, other: Report) -> str | None:
    if not (own.shares and other.shares):
        return NEEDS_REDIS
    if own.secret_key != other.secret_key:
        return "It has another `secret_key`. Give all the same one, and a `data_dir` that they share."
    if own.folder != other.folder:
        return "It has another `data_dir`. Put that on a file system that all share, for the batches' files."
    return None
