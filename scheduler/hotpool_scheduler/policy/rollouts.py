"""Which version of a model a new replica gets."""

from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import Versions
from hotpool_scheduler.replica_record import ReplicaRecord


class Rollouts:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._versions: dict[tuple[str, str], str] = {}
        self._gpus = {
            model: {name: settings.clusters[name].gpus_of(place) for name, place in settings.placements(model).items()}
            for model in settings.models
        }

    def gpus(self, model: str, fallback: Versions | None = None) -> dict[str, int]:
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
