"""The store of several processes. An owner has a hash of values, and two sorted sets: by expiry, and by name."""

import asyncio
from collections.abc import Collection, Mapping
from typing import Any

from redis.asyncio import Redis
from redis.commands.core import AsyncScript
from redis.exceptions import RedisError

from hotpool_core.errors import HotpoolError
from hotpool_core.secrets import digest
from hotpool_core.settings import Settings
from hotpool_gateway.storage.expiring.store import Caps, Item, StoreUnavailable

_PATIENCE = 2

# A field is a group and a key with a newline between, so "size" is none.
_COMMON = """
local values, expiries, names = KEYS[1], KEYS[2], KEYS[3]
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local function remove(field)
  if redis.call('ZREM', expiries, field) == 1 then
    redis.call('HINCRBY', values, 'size', 0 - redis.call('HSTRLEN', values, field))
    redis.call('HDEL', values, field)
    redis.call('ZREM', names, field)
  end
end
for _, field in ipairs(redis.call('ZRANGE', expiries, '-inf', now, 'BYSCORE')) do remove(field) end
"""
_PUT = """
local function fits()
  local items, size = redis.call('ZCARD', expiries), tonumber(redis.call('HGET', values, 'size') or 0)
  for i = 4, #ARGV, 3 do
    items = items + 1 - redis.call('HEXISTS', values, ARGV[i])
    size = size + #ARGV[i + 1] - redis.call('HSTRLEN', values, ARGV[i])
  end
  return items <= tonumber(ARGV[1]) and size <= tonumber(ARGV[2])
end
while not fits() do
  if ARGV[3] == '0' then return 0 end
  remove(redis.call('ZRANGE', expiries, 0, 0)[1])
end
for i = 4, #ARGV, 3 do
  remove(ARGV[i])
  redis.call('HSET', values, ARGV[i], ARGV[i + 1])
  redis.call('HINCRBY', values, 'size', #ARGV[i + 1])
  redis.call('ZADD', expiries, now + ARGV[i + 2], ARGV[i])
  redis.call('ZADD', names, 0, ARGV[i])
end
local last = redis.call('ZRANGE', expiries, -1, -1, 'WITHSCORES')[2]
for _, key in ipairs(KEYS) do redis.call('EXPIREAT', key, math.ceil(last)) end
return 1
"""
_GET = """
local found = {}
for _, field in ipairs(redis.call('ZRANGE', names, '[' .. ARGV[1] .. '\\n', '(' .. ARGV[1] .. '\\11', 'BYLEX')) do
  table.insert(found, {field, redis.call('HGET', values, field)})
end
return found
"""
_DELETE = "for _, field in ipairs(ARGV) do remove(field) end"


def redis_of(settings: Settings, **options: Any) -> Redis | None:
    try:
        return Redis.from_url(settings.redis.get_secret_value(), **options) if settings.redis else None
    except ValueError:
        raise HotpoolError("`redis` is not a URL like redis://:password@host:6379/0.") from None


class RedisStore:
    """A group's name has no control characters."""

    def __init__(self, redis: Redis, kind: str, deployment: str) -> None:
        self._prefix = f"hotpool:{deployment}:{kind}"
        self._put, self._get, self._delete = (redis.register_script(_COMMON + text) for text in (_PUT, _GET, _DELETE))

    async def put(self, owner: str, group: str, items: Mapping[str, Item], caps: Caps) -> bool:
        if len(items) > caps.items or sum(len(item.value) for item in items.values()) > caps.size:
            return False
        flat = [part for key, item in items.items() for part in (f"{group}\n{key}", *item)]
        return not items or bool(await self._run(self._put, owner, caps.items, caps.size, int(caps.evicts), *flat))

    async def get(self, owner: str, group: str) -> dict[str, bytes]:
        return {name.decode().partition("\n")[2]: value for name, value in await self._run(self._get, owner, group)}

    async def delete(self, owner: str, group: str, keys: Collection[str]) -> None:
        await self._run(self._delete, owner, *(f"{group}\n{key}" for key in keys))

    async def _run(self, script: AsyncScript, owner: str, *arguments: Any) -> Any:
        keys = [f"{self._prefix}:{{{digest(owner)[:32]}}}:{part}" for part in ("values", "expiries", "names")]
        try:
            async with asyncio.timeout(_PATIENCE):
                return await script(keys, arguments)
        except (RedisError, OSError) as error:
            raise StoreUnavailable(str(error) or "Redis does not answer") from error
