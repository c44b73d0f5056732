"""A random mark in Redis, by which processes can tell whether they use the same one, whatever they call it."""

import asyncio
import secrets

from redis.asyncio import Redis
from redis.exceptions import RedisError

_LIFE = 86400
_PATIENCE = 2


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
