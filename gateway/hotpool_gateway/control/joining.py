"""Whether a process may start beside those that already run."""

import asyncio
import secrets
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext
from importlib.metadata import version

from redis.asyncio import Redis
from redis.exceptions import RedisError

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings
from hotpool_gateway.control.peers import REPORT_INTERVAL, Peers, Report
from hotpool_gateway.storage.data_dir import make_data_dir, open_lock, try_lock
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.expiring.redis_store import redis_of
from hotpool_gateway.storage.vault import Vault

NEEDS_REDIS = "More than one gateway process needs `redis`: without it each would have its own limits and tool cache."
_MARK_LIFE = 86400
_REDIS_PATIENCE = 2


@contextmanager
def folder_lock(settings: Settings, *, alone: bool = False) -> Iterator[None]:
    """Gateways that have Redis share it, unless one must be `alone`."""
    make_data_dir(settings.data_dir)
    with open_lock(settings.data_dir / "serve.lock") as file:
        if not try_lock(file, alone=alone or not settings.redis):
            message = f"Another Hotpool uses {settings.data_dir}. Stop it"
            raise HotpoolError(
                f"{message} first." if alone else f"{message}, or use another data folder. {NEEDS_REDIS}"
            )
        yield


def report_of(settings: Settings) -> Report:
    fingerprint, shares = Vault.of(settings).fingerprint, bool(settings.redis)
    return Report(release=version("hotpool"), data_dir=str(settings.data_dir), secret_key=fingerprint, shares=shares)


async def require_welcome(database: Database, settings: Settings, deployment: str) -> None:
    """Raises `HotpoolError` if a live process could not work with this one. It writes nothing to the database."""
    peers, own = Peers(database), report_of(settings)
    async with redis_of(settings) or nullcontext() as redis:

        async def look() -> None:
            own.redis = await redis_mark(redis, deployment)
            await peers.read()

        await _require_no_conflict(peers, own, look)


async def join(peers: Peers, own: Report, look_at_redis: Callable[[], Awaitable[None]]) -> None:
    """It checks again, for processes that start together. `look_at_redis` updates `own`."""

    async def look() -> None:
        await look_at_redis()
        await peers.exchange(own, {})

    await peers.read()
    await peers.mark_gone(*(name for name, other in peers.others.items() if _has_crashed(other, own)))
    try:
        await _require_no_conflict(peers, own, look)
    except HotpoolError:
        await peers.mark_gone(peers.id)
        raise


async def _require_no_conflict(peers: Peers, own: Report, look: Callable[[], Awaitable[None]]) -> None:
    await look()
    if any(_conflict(own, other) and not _has_crashed(other, own) for other in peers.others.values()):
        before = peers.seen_at
        for _ in range(3):  # to tell the living from the lately dead
            await asyncio.sleep(REPORT_INTERVAL)
            await look()
        for name, other in peers.others.items():
            if peers.seen_at[name] != before.get(name) and (conflict := _conflict(own, other)):
                raise HotpoolError(f"Another Hotpool, on {other.host}, uses this database. {conflict}")


def _has_crashed(other: Report, own: Report) -> bool:
    """Without Redis we have the folder to ourselves."""
    return not own.shares and (other.host, other.data_dir) == (own.host, own.data_dir)


def _conflict(own: Report, other: Report) -> str | None:
    if other.release.startswith("0.1."):
        return f"It runs release {other.release}, whose tables this one changes. Stop it first. Its replicas stay."
    if not (own.shares and other.shares):
        return NEEDS_REDIS
    if own.secret_key != other.secret_key:
        return "It has another `secret_key`. Give all the same one, and a `data_dir` that they share."
    return redis_conflict(own.redis, other)


def redis_conflict(own_mark: str, other: Report) -> str | None:
    if not other.redis or own_mark == other.redis:
        return None
    found = "It uses another Redis" if own_mark else "It reaches its Redis, and this one does not"
    return f"{found}, so limits would count twice. Give all the same `redis`."


async def redis_mark(redis: Redis | None, deployment: str) -> str:
    """A random mark, by which processes can tell whether they use the same Redis. Empty if none answers."""
    if not redis:
        return ""
    key = f"hotpool:{deployment}:mark"
    try:
        async with asyncio.timeout(_REDIS_PATIENCE):
            await redis.set(key, secrets.token_hex(8), nx=True, ex=_MARK_LIFE)
            mark = await redis.get(key)
    except (RedisError, OSError):
        return ""
    return mark.decode() if isinstance(mark, bytes) else ""
