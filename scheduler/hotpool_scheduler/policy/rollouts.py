"""Which version of a model a new replica gets."""

from collections.abc import Mapping

from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import Versions
from hotpool_scheduler.records import ReplicaRecord


class Rollouts:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._versions: dict[tuple[str, str], str] = {}
        self._gpus: dict[str, dict[str, float]] = {model: {} for model in settings.models}
        self._pooled: set[tuple[str, str]] = set()
        for model in settings.models:
            for name, placement in settings.placements(model).items():
                self._gpus[model][name] = settings.clusters[name].gpus_of(placement)
                if settings.clusters[name].pools(placement):
                    self._pooled.add((model, name))
        self.pool_versions = {name: cluster.pool_version for name, cluster in settings.clusters.items() if cluster.pool}

    def pooled(self, model: str, cluster: str) -> bool:
        return (model, cluster) in self._pooled

    def sleeps(self, model: str, cluster: str) -> bool:
        """As far as the settings tell."""
        return self.pooled(model, cluster) and self._settings.models[model].may_sleep(self._gpus[model][cluster])

    def gpus(self, model: str, fallback: Versions | None = None) -> Mapping[str, float]:
        """A new replica's, on each cluster where the model may run. `fallback` is for a roll-out that has stopped."""
        if fallback is None:
            return self._gpus[model]
        return {name: gpus for name, (_, gpus) in fallback.last_good.items() if name in self._gpus[model]}

    def version(self, model: str, cluster: str, fallback: Versions | None = None) -> str:
        if fallback:
            return fallback.last_good[cluster][0]
        if (model, cluster) not in self._versions:
            self._versions[model, cluster] = self._settings.blueprint(model, cluster).version
        return self._versions[model, cluster]

    def halted(self, model: str, versions: Versions) -> bool:
        """Whether today's settings have failed, and there are older ones to fall back on."""
        if not versions.failed:
            return False
        current = {cluster: self.version(model, cluster) for cluster in self._gpus[model]}
        older = any(current.get(cluster, good) != good for cluster, (good, _) in versions.last_good.items())
        return older and not versions.failed.isdisjoint(current.values())

    def outdated(self, replica: ReplicaRecord) -> bool:
        return bool(replica.version) and replica.version != self.version(replica.model, replica.cluster)
