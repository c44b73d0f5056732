"""Demand as gateway processes report it to each other, and its sum."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Self

from msgspec import Struct

from hotpool_scheduler.fleet import Demand


class ReportedDemand(Struct):
    """A `Demand` in a form that JSON can hold."""

    running: int
    waiting: int
    last_request_at: float | None
    missed_at: float | None
    confined: list[tuple[frozenset[str], float | None, int]]

    @classmethod
    def of(cls, demand: Demand) -> Self:
        confined = [(clusters, at, demand.confined_load.get(clusters, 0)) for clusters, at in demand.confined.items()]
        return cls(demand.running, demand.waiting, demand.last_request_at, demand.missed_at, confined)

    def current(self) -> Demand:
        return Demand(
            running=self.running,
            waiting=self.waiting,
            last_request_at=self.last_request_at,
            missed_at=self.missed_at,
            confined={clusters: at for clusters, at, _ in self.confined},
            confined_load={clusters: load for clusters, _, load in self.confined if load},
        )

    def left_behind(self, ended_at: float) -> Demand:
        """By a process that is gone, with its requests: only when they came."""
        confined = {clusters: at or ended_at for clusters, at, _ in self.confined}
        return Demand(last_request_at=self.last_request_at, confined=confined)


def added_up(sources: Iterable[Mapping[str, Demand]]) -> dict[str, Demand]:
    total: dict[str, Demand] = {}
    for source in sources:
        for model, demand in source.items():
            total[model] = _sum(total[model], demand) if model in total else demand
    return total


def _sum(one: Demand, other: Demand) -> Demand:
    def later(*moments: float | None) -> float | None:
        return max(filter(None, moments), default=None)

    confined = {**one.confined, **other.confined}
    for key in one.confined.keys() & other.confined.keys():
        both = one.confined[key], other.confined[key]
        confined[key] = None if None in both else later(*both)
    return Demand(
        running=one.running + other.running,
        waiting=one.waiting + other.waiting,
        last_request_at=later(one.last_request_at, other.last_request_at),
        confined=confined,
        confined_load=Counter(one.confined_load) + Counter(other.confined_load),
        missed_at=later(one.missed_at, other.missed_at),
        outside_replicas=max(one.outside_replicas, other.outside_replicas),
    )
