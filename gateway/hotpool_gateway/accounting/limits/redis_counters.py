"""Counters in Redis or Valkey."""

from collections.abc import Sequence

import msgspec
from redis.asyncio import Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import RedisError

from hotpool_gateway.accounting.limits.counters import LEASE, CountersUnavailable, Fill, Share

NO_RETRIES = {"socket_timeout": 2, "socket_connect_timeout": 2, "retry": Retry(NoBackoff(), 0)}
# One round trip, atomic, and on Redis's clock, so that the gateways' clocks need not agree.
_EXCHANGE = """
local clock = redis.call('TIME')
local now, process, lease = clock[1] + clock[2] / 1e6, ARGV[1], tonumber(ARGV[2])
local totals = {}
for i, change in ipairs(cjson.decode(ARGV[3])) do
  local key, total = KEYS[i], 0
  if change.drain then
    local stored = redis.call('HMGET', key, 'level', 'at')
    local level = (tonumber(stored[1]) or 0) - change.drain * (now - (tonumber(stored[2]) or now))
    total = math.max(change.floor, math.max(0, level) + change.amount)
    redis.call('HSET', key, 'level', total, 'at', now)
    redis.call('EXPIRE', key, change.keep)
  else
    redis.call('HSET', key, process, change.amount .. ' ' .. (now + lease))
    redis.call('EXPIRE', key, lease)
    local shares = redis.call('HGETALL', key)
    for j = 1, #shares, 2 do
      local amount, expiry = string.match(shares[j + 1], '(%S+) (%S+)')
      if tonumber(expiry) > now then total = total + amount else redis.call('HDEL', key, shares[j]) end
    end
  end
  totals[i] = tostring(total)
end
return totals
"""


class RedisCounters:
    """Give it a client with the options `NO_RETRIES`: a repeated exchange would count twice."""

    def __init__(self, redis: Redis, deployment: str, lease: int = LEASE) -> None:
        self._script = redis.register_script(_EXCHANGE)
        self._prefix = f"hotpool:{deployment}:limit"
        self._lease = lease

    async def exchange(self, process: str, changes: Sequence[Fill | Share]) -> list[float]:
        keys = [f"{self._prefix}:{change.key}" for change in changes]
        try:
            totals = await self._script(keys, [process, self._lease, msgspec.json.encode(changes)])
        except (RedisError, OSError) as error:
            raise CountersUnavailable(str(error) or type(error).__name__) from error
        return [float(total) for total in totals]
