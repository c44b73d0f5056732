"""Which version of a model a new replica gets."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import Versions
from hotpool_scheduler.records import ReplicaRecord


class Place(NamedTuple):
    """One of a model's placements."""

    cluster: str
    rank: int  # in the list for that cluster
    gpus: float
    pooled: bool = False
    preemptible: bool = False
    limited_by: tuple[str | None, ...] = ()  # what a site counts its limits by: the queue, the QOS and the account


class Rollouts:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._versions: dict[tuple[str, str], list[str]] = {}  # by rank
        self._places: dict[str, dict[str, list[Place]]] = {model: {} for model in settings.models}
        for model, places in self._places.items():
            for name, rank in settings.every_placement(model):
                cluster, placement = settings.clusters[name], settings.placement(model, name, rank)
                job, pooled = cluster.job(placement), cluster.pools(placement)
                place = Place(
                    name, rank, job.nodes * job.gpus, pooled, job.preemptible, (job.queue, job.qos, job.account)
                )
                places.setdefault(name, []).append(place)
        self._gpus = {
            model: {name: listed[0].gpus for name, listed in places.items()} for model, places in self._places.items()
        }
        self.pool_versions = {name: cluster.pool_version for name, cluster in settings.clusters.items() if cluster.pool}

    def places(self, model: str, fallback: Versions | None = None) -> Mapping[str, Sequence[Place]]:
        """By cluster. `fallback` is for a roll-out that has stopped."""
        if fallback is None:
            return self._places[model]
        return {
            name: [self._place(model, name, fallback.placements.get(name, 0))._replace(gpus=gpus)]
            for name, gpus in self.gpus(model, fallback).items()
        }

    def place_of(self, replica: ReplicaRecord) -> Place:
        return self._place(replica.model, replica.cluster, replica.placement)

    def pooled(self, model: str, cluster: str) -> bool:
        """Only the first of a list can be."""
        return cluster in self._places[model] and self._places[model][cluster][0].pooled

    def sleeps(self, model: str, cluster: str) -> bool:
        """As far as the settings tell."""
        return self.pooled(model, cluster) and self._settings.models[model].may_sleep(self._gpus[model][cluster])

    def gpus(self, model: str, fallback: Versions | None = None) -> Mapping[str, float]:
        """Of its first placement on each cluster where it may run."""
        if fallback is None:
            return self._gpus[model]
        return {name: gpus for name, (_, gpus) in fallback.last_good.items() if name in self._gpus[model]}

    def version(self, model: str, cluster: str, rank: int = 0, fallback: Versions | None = None) -> str:
        return fallback.last_good[cluster][0] if fallback else self._current(model, cluster)[rank]

    def halted(self, model: str, versions: Versions) -> bool:
        """Whether today's settings have failed, and there are older ones to fall back on."""
        if not versions.failed:
            return False
        current = {cluster: self._current(model, cluster) for cluster in self._places[model]}
        older = any(good not in current.get(cluster, [good]) for cluster, (good, _) in versions.last_good.items())
        return older and any(map(versions.failed.issuperset, current.values()))

    def outdated(self, replica: ReplicaRecord) -> bool:
        return bool(replica.version) and replica.version not in self._current(replica.model, replica.cluster)

    def _place(self, model: str, cluster: str, rank: int) -> Place:
        """The list may have become shorter."""
        listed = self._places[model][cluster]
        return listed[min(rank, len(listed) - 1)]

    def _current(self, model: str, cluster: str) -> list[str]:
        if (versions := self._versions.get((model, cluster))) is None:
            blueprints = (self._settings.blueprint(model, cluster, each.rank) for each in self._places[model][cluster])
            versions = self._versions[model, cluster] = [blueprint.version for blueprint in blueprints]
        return versions
