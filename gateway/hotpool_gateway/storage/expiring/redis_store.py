"""The store of several processes. An owner has a hash of values, and two sorted sets: by expiry, and by name."""

import math
import time
from collections.abc import Awaitable, Collection, Mapping
from typing import Any

from redis.asyncio import BlockingConnectionPool, Redis
from redis.commands.core import AsyncScript
from redis.exceptions import RedisError, ResponseError

from hotpool_core.errors import HotpoolError
from hotpool_core.secrets import digest
from hotpool_core.settings import Settings
from hotpool_core.tasks import wait_for
from hotpool_gateway.storage.expiring.store import Caps, Item, StoreUnavailable

_PATIENCE = 2
_CONNECTIONS = 50
_SHARE_OF_MAXMEMORY, _ASK_EVERY = 4, 10  # the rest is for the other stores, and for the limits

# A field is a group and a key with a newline between, so "size" is none. `sizes` has what each owner holds, and `ends`
# when that expires. Only commands that Redis 5 has are used.
_COMMON = """
local values, expiries, names, sizes, ends = unpack(KEYS)
local time = redis.call('TIME')
local now = time[1] + time[2] / 1e6
local function weight(items, size) return size + 256 * items end
local function held() return redis.call('ZCARD', expiries), tonumber(redis.call('HGET', values, 'size') or 0) end
local function count(owner, amount)
  local before = tonumber(redis.call('HGET', sizes, owner) or 0)
  if amount == before then return end
  if amount > 0 then redis.call('HSET', sizes, owner, amount) else redis.call('HDEL', sizes, owner) end
  redis.call('HINCRBY', sizes, 'total', amount - before)
end
local function remove(field)
  if redis.call('ZREM', expiries, field) == 1 then
    redis.call('HINCRBY', values, 'size', 0 - redis.call('HSTRLEN', values, field))
    redis.call('HDEL', values, field)
    redis.call('ZREM', names, field)
    count(values, weight(held()))
  end
end
for _, field in ipairs(redis.call('ZRANGEBYSCORE', expiries, '-inf', now)) do remove(field) end
"""
# Redis refuses a script for want of memory only at its first write, and only if that one may take memory.
_UNLESS_FULL = "redis.call('HINCRBY', KEYS[4], 'total', 0)"
# An owner may hold no more than is then left for the others, so nobody can fill the store.
_PUT = """
for _, owner in ipairs(redis.call('ZRANGEBYSCORE', ends, '-inf', now, 'LIMIT', 0, 1000)) do
  count(owner, 0)
  redis.call('ZREM', ends, owner)
end
local function fits()
  local items, size = held()
  for i = 5, #ARGV, 3 do
    items = items + 1 - redis.call('HEXISTS', values, ARGV[i])
    size = size + #ARGV[i + 1] - redis.call('HSTRLEN', values, ARGV[i])
  end
  local others = redis.call('HGET', sizes, 'total') - (redis.call('HGET', sizes, values) or 0)
  local leaves_room = others + 2 * weight(items, size) <= tonumber(ARGV[4])
  return leaves_room and items <= tonumber(ARGV[1]) and size <= tonumber(ARGV[2])
end
while not fits() do
  local oldest = redis.call('ZRANGE', expiries, 0, 0)[1]
  if ARGV[3] == '0' or not oldest then return 0 end
  remove(oldest)
end
for i = 5, #ARGV, 3 do
  remove(ARGV[i])
  redis.call('HSET', values, ARGV[i], ARGV[i + 1])
  redis.call('HINCRBY', values, 'size', #ARGV[i + 1])
  redis.call('ZADD', expiries, now + ARGV[i + 2], ARGV[i])
  redis.call('ZADD', names, 0, ARGV[i])
end
local last = math.ceil(redis.call('ZRANGE', expiries, -1, -1, 'WITHSCORES')[2])
for i = 1, 3 do redis.call('EXPIREAT', KEYS[i], last) end
count(values, weight(held()))
redis.call('ZADD', ends, last, values)
for i = 4, 5 do redis.call('EXPIREAT', KEYS[i], redis.call('ZRANGE', ends, -1, -1, 'WITHSCORES')[2]) end
return 1
"""
_GET = """
local found = {}
for _, field in ipairs(redis.call('ZRANGEBYLEX', names, '[' .. ARGV[1] .. '\\n', '(' .. ARGV[1] .. '\\11')) do
  table.insert(found, {field, redis.call('HGET', values, field)})
end
return found
"""
_DELETE = "for _, field in ipairs(ARGV) do remove(field) end"


def redis_of(settings: Settings, **options: Any) -> Redis | None:
    """Its commands wait their turn for a connection."""
    if not settings.redis:
        return None
    options = {"max_connections": _CONNECTIONS, "protocol": 2} | options
    try:
        return Redis.from_pool(BlockingConnectionPool.from_url(settings.redis.get_secret_value(), **options))
    except ValueError:
        raise HotpoolError("`redis` is not a URL like redis://:password@host:6379/0.") from None


async def facts_of(redis: Redis, *sections: str) -> dict[str, Any]:
    """Empty if its user may not ask."""
    try:
        return {name: value for section in sections for name, value in (await redis.info(section)).items()}
    except ResponseError:
        return {}


class RedisStore:
    """A group's name has no control characters."""

    def __init__(self, redis: Redis, kind: str, deployment: str, most: int) -> None:
        """It holds `most` bytes in all, or less if Redis has little memory."""
        self._redis = redis
        self._prefix = f"hotpool:{deployment}:{kind}"
        self._most = self._room = most
        self._asked_at = -math.inf
        self._put = redis.register_script(_UNLESS_FULL + _COMMON + _PUT)
        self._get, self._delete = (redis.register_script(_COMMON + text) for text in (_GET, _DELETE))

    async def put(self, owner: str, group: str, items: Mapping[str, Item], caps: Caps) -> bool:
        if len(items) > caps.items or sum(len(item.value) for item in items.values()) > caps.size:
            return False
        if time.monotonic() - self._asked_at > _ASK_EVERY:
            limit = (await _patiently(facts_of(self._redis, "memory"))).get("maxmemory")
            self._room = min(self._most, limit // _SHARE_OF_MAXMEMORY) if limit else self._most
            self._asked_at = time.monotonic()
        flat = [part for key, item in items.items() for part in (f"{group}\n{key}", *item)]
        limits = caps.items, caps.size, int(caps.evicts), self._room
        return not items or bool(await self._run(self._put, owner, *limits, *flat))

    async def get(self, owner: str, group: str) -> dict[str, bytes]:
        return {name.decode().partition("\n")[2]: value for name, value in await self._run(self._get, owner, group)}

    async def delete(self, owner: str, group: str, keys: Collection[str]) -> None:
        await self._run(self._delete, owner, *(f"{group}\n{key}" for key in keys))

    async def _run(self, script: AsyncScript, owner: str, *arguments: Any) -> Any:
        keys = [f"{self._prefix}:{{{digest(owner)[:32]}}}:{part}" for part in ("values", "expiries", "names")]
        return await _patiently(script([*keys, f"{self._prefix}:sizes", f"{self._prefix}:ends"], arguments))


async def _patiently(command: Awaitable[Any]) -> Any:
    try:
        return await wait_for(command, _PATIENCE)
    except (RedisError, OSError) as error:
        raise StoreUnavailable(str(error) or "Redis does not answer") from error
