"""Which version of a model a new replica gets."""

from typing import NamedTuple

from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import Versions
from hotpool_scheduler.replica_record import ReplicaRecord


class Offer(NamedTuple):
    version: str
    gpus: int


class Offers:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._current: dict[tuple[str, str], Offer] = {}

    def current(self, model: str, cluster: str) -> Offer:
        if (model, cluster) not in self._current:
            blueprint = self._settings.blueprint(model, cluster)
            self._current[model, cluster] = Offer(blueprint.version, blueprint.gpus)
        return self._current[model, cluster]

    def halted(self, model: str, versions: Versions) -> bool:
        """Whether today's settings have failed, and there are older ones to fall back on."""
        if not versions.failed:
            return False
        current = {cluster: self.current(model, cluster).version for cluster in self._settings.placements(model)}
        older = any(current.get(cluster, good) != good for cluster, (good, _) in versions.last_good.items())
        return older and not versions.failed.isdisjoint(current.values())

    def to_start(self, model: str, cluster: str, versions: Versions, *, halted: bool) -> Offer:
        if halted and cluster in versions.last_good:
            return Offer(*versions.last_good[cluster])
        return self.current(model, cluster)

    def outdated(self, replica: ReplicaRecord) -> bool:
        return bool(replica.version) and replica.version != self.current(replica.model, replica.cluster).version
