"""A model or an adapter as users see it: its names, its replicas, and what is known of it, hot or cold."""

import re
from collections.abc import Sequence
from email.utils import formatdate
from functools import cached_property, lru_cache
from typing import Any

import msgspec
from msgspec.structs import asdict, replace

from hotpool_core.about import About, Capability, public_name
from hotpool_core.replicas import Assignment, version_of
from hotpool_core.settings import Settings
from hotpool_endpoints.engines import ENGINES
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.replica import Replica
from hotpool_gateway.routing.replica_set import ReplicaSet

Provenance = dict[str, Any]

_FACTS = ("weights", "revision", "fingerprint", "engine", "engine_version", "dtype", "quantization")
_PARAMETER = re.compile(r"\\\{\w+\\\}")


class Listing:
    """An adapter has the `settings` and the replicas of its `base`. A model is its own base."""

    def __init__(self, name: str, settings: Settings, replica_set: ReplicaSet) -> None:
        self.name, self.base = name, settings.bases.get(name, name)
        self.settings = model = settings.models[self.base]
        self.adapter = model.all_adapters.get(name)
        self.aliases = self.adapter.aliases if self.adapter else model.own_aliases
        self.replica_set = replica_set
        self.retires_at = model.retires_at if model.retires else None
        self.headers = {"sunset": formatdate(self.retires_at, usegmt=True)} if self.retires_at is not None else {}
        self.may_have_plugin = not self.adapter and model.tool_cache == "engine"
        if self.may_have_plugin:
            self.headers["x-hotpool-tool-cache"] = "engine"
        # The operator's word, which holds even if the engine could do more.
        self.only = frozenset(model.capabilities or ()) if model.routes or model.capabilities is not None else None
        self._site = settings
        self._configured_clusters = frozenset([*settings.placements(self.base), *(s.cluster for s in model.urls)])
        self._provenances: dict[tuple[About, str], Provenance] = {}

    @property
    def clusters(self) -> frozenset[str]:
        """With those of the nodes that operators have started."""
        return self._configured_clusters.union(replica.cluster for replica in self.replica_set.replicas)

    def has_route(self, method: str, path: str) -> bool:
        """Of its own. Those under `/hotpool` are the node's."""
        is_plain = not path.startswith("/hotpool/") and {".", ".."}.isdisjoint(re.split(r"[/\\]", path))
        return is_plain and any(route.fullmatch(f"{method} {path}") for route in self._routes)

    def context_length(self, fleet: FleetView) -> int | None:
        """The least of the ready replicas'."""
        lengths = [replica.status.context_length for replica in self.replica_set.replicas if replica.ready]
        return min(filter(None, lengths), default=None) or self.about(fleet).max_model_len

    def about(self, fleet: FleetView) -> About:
        about = self._latest(fleet)[0]
        return about if self.only is None else replace(about, can=self.only, cannot=frozenset(Capability) - self.only)

    def certain(self, fleet: FleetView) -> About:
        """What will hold for the next replica, wherever it starts."""
        return self.about(fleet) if self._is_the_same_everywhere else self._foreseen

    def provenance(self, fleet: FleetView) -> Provenance:
        return self._provenance(*self._latest(fleet))

    def provenance_on(self, replica: Replica) -> Provenance | None:
        return self._provenance(replica.status.about, replica.cluster) if replica.status.about else None

    def _provenance(self, about: About, cluster: str) -> Provenance:
        if not (found := self._provenances.get((about, cluster))):
            path = self.adapter and (self.adapter.path_on(cluster) or self.name)
            facts = {"model": self.name, **{name: getattr(about, name) for name in _FACTS}}
            facts["adapter_revision"] = self.adapter.revision if self.adapter else None
            found = {"id": f"prov_{version_of([facts, path])}", **facts, "adapter": path and public_name(path)}
            self._provenances[about, cluster] = found
        return found

    def _latest(self, fleet: FleetView) -> tuple[About, str]:
        """From a ready replica, the last that ran with today's settings, or those settings alone. With its cluster."""
        for replica in self.replica_set.replicas:
            if replica.ready and replica.status.about:
                return replica.status.about, replica.cluster
        last = fleet.snapshot.last_ready.get(self.base)
        if not last or (last.job.managed and last.version not in self._versions):
            return self._foreseen, ""
        if last.about:
            return _decoded(last.about), last.cluster
        return replace(self._foreseen, max_model_len=last.context_length or self._foreseen.max_model_len), last.cluster

    @cached_property
    def _routes(self) -> list[re.Pattern[str]]:
        return [re.compile(_PARAMETER.sub("[^/]+", re.escape(route))) for route in self.settings.routes]

    @cached_property
    def _assignments(self) -> list[Assignment]:
        places = self._site.every_placement(self.base)
        return [self._site.assignment("", self.base, cluster, index=index) for cluster, index in places]

    @cached_property
    def _versions(self) -> set[str]:
        return {self._site.blueprint(self.base, *place).version for place in self._site.every_placement(self.base)}

    @cached_property
    def _is_the_same_everywhere(self) -> bool:
        return not self.settings.urls and len({(*each.args, each.executable) for each in self._assignments}) == 1

    @cached_property
    def _foreseen(self) -> About:
        abouts = [ENGINES[each.engine].foresee(each) for each in self._assignments]
        return _in_common(abouts) if abouts and not self.settings.urls else About()


def _in_common(abouts: Sequence[About]) -> About:
    first, *others = map(asdict, abouts)
    return About(**{name: value for name, value in first.items() if all(other[name] == value for other in others)})


@lru_cache(maxsize=1024)
def _decoded(about: str) -> About:
    return msgspec.json.decode(about, type=About)
