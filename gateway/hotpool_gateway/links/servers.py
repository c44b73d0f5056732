"""The servers that the settings name in `urls`."""

import asyncio
from collections.abc import Mapping
from contextlib import aclosing
from functools import partial
from typing import NamedTuple

from hotpool_core.secrets import digest
from hotpool_core.settings import Server, Settings
from hotpool_core.tasks import every, first_of, spawn
from hotpool_gateway.links.direct import DirectUpstream
from hotpool_gateway.routing.replica import Replica
from hotpool_gateway.routing.replica_set import ReplicaSet


class _Entry(NamedTuple):
    id: str
    model: str
    server: Server
    concurrency: int
    stuck_after: float
    has_routes: bool


class Servers:
    def __init__(self) -> None:
        self.models: dict[Replica, str] = {}
        self._removed: dict[_Entry, asyncio.Event] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def configure(self, settings: Settings, replica_sets: Mapping[str, ReplicaSet]) -> None:
        wanted = [
            _Entry(
                "d-" + digest(f"{name} {index} {server.url}")[:12],
                name,
                server,
                model.replicas.concurrency,
                model.stuck_after,
                bool(model.routes),
            )
            for name, model in settings.models.items()
            for index, server in enumerate(model.urls)
        ]
        for entry in self._removed.keys() - wanted:
            self._removed.pop(entry).set()
        for entry in wanted:
            if entry not in self._removed:
                self._add(entry, replica_sets[entry.model])

    async def aclose(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _add(self, entry: _Entry, replica_set: ReplicaSet) -> None:
        removed = self._removed[entry] = asyncio.Event()
        upstream = DirectUpstream(entry.server, entry.model, has_routes=entry.has_routes)
        replica = Replica(entry.id, entry.server.cluster, upstream)
        self.models[replica] = entry.model
        replica_set.add(replica)

        async def attend() -> None:
            async with aclosing(upstream):
                watch = partial(upstream.watch, replica_set, replica, entry.concurrency, entry.stuck_after)
                await first_of(every(1, watch), removed.wait())
                replica_set.remove(replica)
                del self.models[replica]
                while replica.running:  # noqa: ASYNC110
                    await asyncio.sleep(1)

        self._tasks.add(task := spawn(attend()))
        task.add_done_callback(self._tasks.discard)
