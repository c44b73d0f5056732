"""Tells whoever watches a topic that something has changed there. A notice may be lost, so it only saves time."""

import asyncio
from collections.abc import Iterator
from contextlib import contextmanager


class Notifications:
    """Within this process."""

    def __init__(self) -> None:
        self._watchers: dict[str, set[asyncio.Event]] = {}

    async def publish(self, topic: str) -> None:
        for event in self._watchers.get(topic, ()):
            event.set()

    @contextmanager
    def watch(self, topic: str, event: asyncio.Event) -> Iterator[None]:
        self._watchers.setdefault(topic, set()).add(event)
        try:
            yield
        finally:
            self._watchers[topic].discard(event)
            if not self._watchers[topic]:
                del self._watchers[topic]
