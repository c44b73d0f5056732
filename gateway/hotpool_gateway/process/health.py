"""What troubles this process and needs an operator. Its peers, the console and the metrics all hear of it."""

import asyncio
from collections.abc import Callable, Iterator
from pathlib import Path

from prometheus_client.core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from hotpool_gateway.control.member import Member
from hotpool_gateway.storage.data_dir import disk_problem

LOOK_INTERVAL = 2


class Health(Collector):
    def __init__(self, member: Member, data_dir: Path, redis_problem: Callable[[], str | None] | None) -> None:
        self._member = member
        self._data_dir = data_dir
        self._redis_problem = redis_problem

    async def look(self) -> None:
        member = self._member
        member.note_problem("database", None if member.is_heard else member.outage or "The database does not answer.")
        if self._redis_problem and (problem := self._redis_problem()):
            member.note_problem("redis", f"Redis does not work, so limits and the tool cache are not shared: {problem}")
        else:
            member.note_problem("redis", None)
        member.note_problem("disk", await asyncio.to_thread(disk_problem, self._data_dir))

    def note_reload(self, error: str | None) -> None:
        problem = error and f"It runs on its earlier settings, since the file was refused: {error}"
        self._member.note_problem("settings", problem)

    def collect(self) -> Iterator[Metric]:
        problems = self._member.problems
        yield GaugeMetricFamily("hotpool_database_up", "Whether it can write to the database.", self._member.is_heard)
        yield GaugeMetricFamily("hotpool_disk_ok", "Whether its data folder has room.", "disk" not in problems)
        yield GaugeMetricFamily("hotpool_settings_ok", "Whether its last reload worked.", "settings" not in problems)
        if self._redis_problem:
            yield GaugeMetricFamily("hotpool_redis_up", "Whether it can write to Redis.", not self._redis_problem())
