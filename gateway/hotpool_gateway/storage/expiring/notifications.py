"""Tells whoever watches a topic that something has changed there. A notice may be lost, so it only saves time."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from redis.asyncio import Redis
from redis.exceptions import RedisError

from hotpool_core.tasks import wait_for

_PATIENCE = 2


class Notifications:
    """Within this process."""

    def __init__(self) -> None:
        self._watchers: dict[str, set[asyncio.Event]] = {}

    async def publish(self, topic: str) -> None:
        for event in self._watchers.get(topic, ()):
            event.set()

    async def listen(self) -> None:
        await asyncio.Future()

    @contextmanager
    def watch(self, topic: str, event: asyncio.Event) -> Iterator[None]:
        self._watchers.setdefault(topic, set()).add(event)
        try:
            yield
        finally:
            self._watchers[topic].discard(event)
            if not self._watchers[topic]:
                del self._watchers[topic]


class RedisNotifications(Notifications):
    """Across processes. Keep `listen` running."""

    def __init__(self, redis: Redis, deployment: str) -> None:
        super().__init__()
        self._redis = redis
        self._channel = f"hotpool:{deployment}:notices"

    async def publish(self, topic: str) -> None:
        await super().publish(topic)
        with suppress(RedisError, OSError):
            await wait_for(self._redis.publish(self._channel, topic), _PATIENCE)

    async def listen(self) -> None:
        """Returns when Redis is lost."""
        with suppress(RedisError, OSError):
            async with self._redis.pubsub(ignore_subscribe_messages=True) as channel:
                await channel.subscribe(self._channel)
                while True:
                    if message := await channel.get_message(timeout=_PATIENCE):
                        await super().publish(message["data"].decode())
