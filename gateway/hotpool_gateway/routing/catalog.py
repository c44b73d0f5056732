"""The models by name and alias, and who may use each."""

import difflib
import time
from collections.abc import Mapping
from functools import lru_cache

from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_core.settings import Settings
from hotpool_gateway.identity.caller import Caller, forbidden, may_use
from hotpool_gateway.routing.listing import Listing
from hotpool_gateway.routing.replica_set import ReplicaSet


class Catalog:
    def __init__(self, settings: Settings, replica_sets: Mapping[str, ReplicaSet]) -> None:
        listings = {
            name: Listing(name, settings, replica_sets[base])
            for base, model in settings.models.items()
            for name in (base, *model.all_adapters)
        }
        self.listings = list(listings.values())
        self._by_name = {each: listings[name] for each, name in settings.names.items()}
        self._cluster_rules = {name: c.allow for name, c in settings.clusters.items() if c.allow is not None}
        self._agents = settings.agents
        self._server_rules = {name: server.allow for name, server in settings.tool_servers.items()}
        self._service_rule = settings.auth.allow or []

    def open_to(self, caller: Caller) -> list[Listing]:
        return [model for model in self.listings if not self._objection(model, caller)]

    def find(self, name: str, caller: Caller) -> Listing:
        if not (model := self._by_name.get(name)):
            raise self._not_found(name[:200], caller)
        if objection := self._objection(model, caller):
            raise objection
        return model

    def find_base(self, name: str, caller: Caller) -> Listing:
        return self._by_name[self.find(name, caller).base]

    def find_behind(self, name: str, caller: Caller) -> Listing:
        """A model, or an agent's."""
        return self.find_agent(name, caller) if name in self._agents else self.find(name, caller)

    def get(self, name: str) -> Listing | None:
        """A model or an agent's, whoever may use it."""
        return self._by_name.get(self._agents[name].model if name in self._agents else name)

    def names_open_to(self, caller: Caller) -> list[str]:
        return [model.name for model in self.open_to(caller)]

    def behind_agents_of(self, caller: Caller) -> list[str]:
        """The models of the agents that the caller may use."""
        return [model.name for model in self.agents_open_to(caller).values()]

    def agents_open_to(self, caller: Caller) -> dict[str, Listing]:
        """Each with its model."""
        usable = (name for name in self._agents if not self._agent_objection(name, caller))
        return {name: self._by_name[self._agents[name].model] for name in usable}

    def is_agent(self, name: str) -> bool:
        return name in self._agents

    def find_agent(self, name: str, caller: Caller) -> Listing:
        """Its model."""
        if objection := self._agent_objection(name, caller):
            raise objection
        return self._by_name[self._agents[name].model]

    def name_of(self, name: str, caller: Caller) -> str:
        """Of a model or an agent that the caller may use."""
        return name if name in self._agents and self.find_agent(name, caller) else self.find(name, caller).name

    def canonical(self, name: str) -> str:
        """The name that an alias stands for. Any other name is returned as it is."""
        return self._by_name[name].name if name in self._by_name else name

    def barred_clusters(self, caller: Caller) -> frozenset[str]:
        return frozenset([name for name, allow in self._cluster_rules.items() if not may_use(caller, allow)])

    def confinement(self, model: Listing, caller: Caller) -> frozenset[str]:
        """For the scheduler: the only clusters where the caller may use the model, or none if they may use all."""
        barred = self.barred_clusters(caller)
        return model.clusters - barred if barred and not barred.isdisjoint(model.clusters) else frozenset()

    def check_cluster(self, model: Listing, cluster: str, caller: Caller) -> None:
        barred = self.barred_clusters(caller)
        if cluster in barred:
            raise forbidden(f"The cluster {cluster}", self._cluster_rules[cluster])
        if cluster not in model.clusters:
            others = ", ".join(sorted(model.clusters - barred))
            raise ApiError(
                404, f"{model.name} does not run on `{cluster}`, but on: {others}.", code="cluster_not_found"
            )

    def charged_group(self, caller: Caller, model: str | None, cluster: str | None) -> str:
        """That of the request's project, or else the first that the model's, cluster's or service's rule names."""
        if caller.paying_group:
            return caller.paying_group
        if len(caller.groups) > 1:
            own = _rules_of(self._by_name[model]) if model in self._by_name else ()
            for group in (
                *(who for rule in own for who in rule or ()),
                *self._cluster_rules.get(cluster or "", ()),
                *self._service_rule,
            ):
                if group in caller.groups:
                    return group
        return min(caller.groups, default="")

    def _objection(self, model: Listing, caller: Caller) -> ApiError | None:
        for allow in _rules_of(model):
            if not may_use(caller, allow):
                return forbidden(model.name, allow or ())
        if model.retires_at is not None and time.time() >= model.retires_at:
            return _retired(model)
        if caller.models is not None and model.name not in caller.models:
            return _only_for(caller.models)
        if self._cluster_rules and model.clusters and model.clusters <= self.barred_clusters(caller):
            return forbidden(model.name, (who for name in sorted(model.clusters) for who in self._cluster_rules[name]))
        return None

    def _agent_objection(self, name: str, caller: Caller) -> ApiError | None:
        agent = self._agents[name]
        for allow in (agent.allow, *(self._server_rules[server] for server in agent.tool_servers)):
            if not may_use(caller, allow):
                return forbidden(name, allow or ())
        if caller.models is not None and name not in caller.models:
            return _only_for(caller.models)
        return self._objection(self._by_name[agent.model], replace(caller, models=None))

    def _not_found(self, name: str, caller: Caller) -> ApiError:
        known = [other for model in self.open_to(caller) for other in (model.name, *model.aliases)]
        close = _close_names(name, (*known, *self.agents_open_to(caller)))
        hint = f"Did you mean {' or '.join(f'`{other}`' for other in close)}? " if close else ""
        message = f"The model `{name}` does not exist. {hint}GET /v1/models lists them."
        return ApiError(404, message, param="model", code="model_not_found")


def _rules_of(model: Listing) -> tuple[list[str] | None, ...]:
    """An adapter gives the use of its base's weights, so that one's rule holds too."""
    return (model.adapter.allow, model.settings.allow) if model.adapter else (model.settings.allow,)


def _retired(model: Listing) -> ApiError:
    advice = f"Use {model.settings.successor}." if model.settings.successor else "GET /v1/models lists the others."
    message = f"{model.name} was retired on {model.settings.retires}. {advice}"
    return ApiError(410, message, param="model", code="model_retired", headers=model.headers)


def _only_for(models: frozenset[str]) -> ApiError:
    return ApiError(403, f"This key is only for {', '.join(sorted(models))}.", code="not_allowed")


@lru_cache(maxsize=256)  # a script repeats its mistake, and this takes milliseconds
def _close_names(name: str, known: tuple[str, ...]) -> list[str]:
    """People misspell a name, or leave out its organisation or its suffix."""
    lowered = {other.lower(): other for other in known}
    misspelt = difflib.get_close_matches(name.lower(), lowered)
    shortened = [other for other in lowered if len(name) > 2 and name.lower() in other]
    return [lowered[other] for other in dict.fromkeys(misspelt + shortened)][:3]
