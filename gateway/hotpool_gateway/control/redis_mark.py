"""A random mark in Redis, by which processes can tell whether they use the same one, whatever they call it."""

import asyncio
import secrets

from redis.asyncio import Redis
from redis.exceptions import RedisError

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings

_LIFE = 86400
_PATIENCE = 2


def redis_of(settings: Settings) -> Redis | None:
    try:
        return Redis.from_url(settings.redis.get_secret_value()) if settings.redis else None
    except ValueError:
        raise HotpoolError("`redis` is not a URL like redis://:password@host:6379/0.") from None


async def redis_mark(redis: Redis | None, deployment: str) -> str:
    """Empty if no Redis answers. Whoever asks first, as after a restart of Redis, makes a new one."""
    if not redis:
        return ""
    key = f"hotpool:{deployment}:mark"
    try:
        async with asyncio.timeout(_PATIENCE):
            await redis.set(key, secrets.token_hex(8), nx=True, ex=_LIFE)
            mark = await redis.get(key)
    except (RedisError, OSError):
        return ""
    return mark.decode() if isinstance(mark, bytes) else ""
