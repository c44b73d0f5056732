"""Every setting, its default and its checks. `docs/running/settings.md` explains them."""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Self
from uuid import UUID

from msgspec.structs import replace
from pydantic import Field, IPvAnyNetwork, SecretStr, field_validator, model_validator

from hotpool_core.addresses import is_loopback
from hotpool_core.environment import NodeValue
from hotpool_core.errors import SettingsError
from hotpool_core.replicas import Assignment, Blueprint, JoinFile
from hotpool_core.settings.access import Auth, Limits, Project, Usage
from hotpool_core.settings.agents import Agent, StoredResponses, ToolServer
from hotpool_core.settings.clusters import Cluster, ComputeClient, JobOptions, Placement
from hotpool_core.settings.jobs import require_known_options, require_possible
from hotpool_core.settings.models import Model
from hotpool_core.settings.values import (
    Duration,
    Folder,
    HttpUrl,
    Interval,
    LocalPath,
    Misplaced,
    ModelName,
    Name,
    Origin,
    Positive,
    Section,
    Size,
    nearest,
)

_LOCAL, _AS_ELSEWHERE = Cluster(), [Placement()]


class Tls(Section):
    cert: LocalPath
    key: LocalPath


class Link(Section):
    heartbeat: Interval = 10
    give_up_after: Interval = 600


class Batches(Section):
    max_file_size: Size = 1 << 30
    max_lines: Positive = 1_000_000
    quota: Size = 20 << 30
    keep: Interval = 30 * 86400
    max_window: Interval = 30 * 86400
    max_active: Positive = 200
    attempts: Positive = 5
    collection: UUID | None = None  # of the gateway's machine, for Globus Transfer
    collection_folder: Folder | None = None  # `data_dir/transfers`, as the collection names it


class Settings(Section):
    public_url: HttpUrl | None = None
    data_dir: LocalPath = Field(default=Path("state"), validate_default=True)
    database: SecretStr | None = None
    redis: SecretStr | None = None
    secret_key: Annotated[SecretStr, Field(min_length=32)] | None = None
    tls: Tls | None = None
    trusted_proxies: list[IPvAnyNetwork] = []
    cors_origins: list[Origin] = []
    auth: Auth = Auth()
    globus_compute: ComputeClient | None = None
    limits: Limits = Limits()
    projects: dict[Name, Project] = {}
    usage: Usage = Usage()
    link: Link = Link()
    batches: Batches = Batches()
    max_body: Size = 32 << 20
    max_upload: Size = 100 << 20
    max_bodies: Size = 2 << 30
    max_open_requests: Positive = 16_000
    max_wait: Duration = 540
    max_silent_wait: Interval | None = None
    max_waiting: Positive = 10_000
    drain_timeout: Duration = 120
    max_drain: Duration = 3600
    drain_notice: Duration = 5
    stream_heartbeat: Interval = 15
    media_hosts: list[str] = []
    clusters: dict[Name, Cluster] = {"local": Cluster()}
    models: dict[ModelName, Model]
    tool_servers: dict[Name, ToolServer] = {}
    agents: dict[ModelName, Agent] = {}
    responses: StoredResponses = StoredResponses()

    @field_validator("database")
    @classmethod
    def _supported_database(cls, url: SecretStr) -> SecretStr:
        if not url.get_secret_value().startswith(("postgresql://", "postgres://", "sqlite:///")):
            raise ValueError("must start with postgresql:// or sqlite:///")
        return url

    @field_validator("redis")
    @classmethod
    def _supported_redis(cls, url: SecretStr) -> SecretStr:
        if not url.get_secret_value().startswith(("redis://", "rediss://", "unix://")):
            raise ValueError("must start with redis://, rediss:// or unix://")
        return url

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        owners = {name: name for name in self.models}
        for name, model in self.models.items():
            for cluster in model.clusters or ():
                if cluster not in self.clusters:
                    problem = f"no such cluster. {nearest(cluster, self.clusters)}"
                    raise Misplaced(problem, "models", name, "clusters", cluster)
            for index, alias in enumerate(model.aliases):
                if alias not in model.all_adapters and owners.setdefault(alias, name) != name:
                    raise Misplaced(f"`{alias}` already names {owners[alias]}", "models", name, "aliases", index)
            for own, adapter in model.all_adapters.items():
                for each in dict.fromkeys((own, *adapter.aliases)):
                    if each in owners:
                        raise Misplaced(f"`{each}` already names {owners[each]}", "models", name, "adapters", own)
                    owners[each] = own
                clusters = {*self.placements(name), *(server.cluster for server in model.urls)}
                if adapter.paths.keys() - clusters or (
                    adapter.paths and not adapter.path and clusters - adapter.paths.keys()
                ):
                    problem = (
                        f"must name only the model's clusters, and without `path` all: {', '.join(sorted(clusters))}"
                    )
                    raise Misplaced(problem, "models", name, "adapters", own, "paths")
        for name, model in self.models.items():
            if model.successor and owners.get(model.successor, name) == name:
                problem = f"no such other model. {nearest(model.successor, owners.keys() - {name})}"
                raise Misplaced(problem, "models", name, "successor")
        for name, agent in self.agents.items():
            if name in owners:
                raise Misplaced("already names a model", "agents", name)
            for key, wanted in (("model", agent.model), ("draft_model", agent.draft_model)):
                if wanted and wanted not in owners:
                    raise Misplaced(f"no such model. {nearest(wanted, owners)}", "agents", name, key)
            for index, server in enumerate(agent.tool_servers):
                if server not in self.tool_servers:
                    problem = f"no such tool server. {nearest(server, self.tool_servers)}"
                    raise Misplaced(problem, "agents", name, "tool_servers", index)
        return self

    @model_validator(mode="after")
    def _members_can_exist(self) -> Self:
        for name, project in self.projects.items():
            for key in ("members", "managers"):
                for index, member in enumerate(getattr(project, key)):
                    if problem := self.auth.why_nobody_is(member):
                        raise Misplaced(problem, "projects", name, key, index)
        return self

    @model_validator(mode="after")
    def _jobs_can_run(self) -> Self:
        for name, cluster in self.clusters.items():
            if cluster.globus_compute and not self.compute_client:
                problem = "needs a Globus client: set `globus_compute: {client_id, client_secret}` at the top level"
                raise Misplaced(problem, "clusters", name, "globus_compute")
            if cluster.data and cluster.data.collection and not self.compute_client:
                problem = "needs a Globus client: set `globus_compute: {client_id, client_secret}` at the top level"
                raise Misplaced(problem, "clusters", name, "data", "collection")
            require_known_options(cluster, cluster, "clusters", name)
        for name in self.models:
            for place, listed in self.placements(name).items():
                for index, placement in enumerate(listed):
                    item = [index] if len(listed) > 1 else []
                    require_possible(self.clusters[place], placement, index, "models", name, "clusters", place, *item)
        return self

    @cached_property
    def bases(self) -> dict[str, str]:
        """Each adapter's model."""
        return {adapter: name for name, model in self.models.items() for adapter in model.all_adapters}

    @cached_property
    def names(self) -> dict[str, str]:
        """The model or adapter that each name and alias stands for."""
        aliases = {name: model.own_aliases for name, model in self.models.items()}
        aliases |= {name: self.models[base].all_adapters[name].aliases for name, base in self.bases.items()}
        return {each: name for name, others in aliases.items() for each in (name, *others)}

    @property
    def compute_client(self) -> ComputeClient | None:
        if self.globus_compute or not self.auth.globus:
            return self.globus_compute
        return ComputeClient(client_id=self.auth.globus.client_id, client_secret=self.auth.globus.client_secret)

    @property
    def longest_drain(self) -> float:
        """Of a replica whose job has no `walltime`."""
        return max(self.max_drain, self.drain_timeout)

    def require_reachable(self, name: str, url: str) -> None:
        cluster = self.clusters[name]
        if cluster.globus_compute and cluster.transport == "link" and is_loopback(url) and not cluster.tunnelled:
            raise SettingsError(
                f"The nodes of {name} cannot dial {url}, which is this machine's loopback. Set `public_url`; "
                "or, if a tunnel leads there from each node, `tunnelled: true` on the cluster."
            )

    def placements(self, name: str) -> dict[str, list[Placement]]:
        """Where Hotpool may start a model. One that names neither clusters nor URLs may run on any cluster."""
        model = self.models[name]
        if model.clusters is not None:
            return model.clusters
        return {} if model.urls else dict.fromkeys(self.clusters, _AS_ELSEWHERE)

    def every_placement(self, name: str) -> Iterator[tuple[str, int]]:
        """Each one's cluster, and its `index` in the list there."""
        return ((cluster, index) for cluster, listed in self.placements(name).items() for index in range(len(listed)))

    def placement(self, name: str, cluster: str, index: int = 0) -> Placement:
        """A replica may be older than the list, which may have become shorter."""
        listed = self.placements(name).get(cluster, _AS_ELSEWHERE)
        return listed[min(index, len(listed) - 1)]

    def job(self, name: str, cluster: str, blueprint: Blueprint | None = None, index: int = 0) -> JobOptions:
        job = self.clusters.get(cluster, _LOCAL).job(self.placement(name, cluster, index))
        return job.model_copy(update=dict.fromkeys(Blueprint.LATER_JOB_FIELDS) | blueprint.job) if blueprint else job

    def pooled(self, name: str, cluster: str, index: int = 0) -> bool:
        return self.clusters.get(cluster, _LOCAL).pools(self.placement(name, cluster, index))

    def blueprint(self, name: str, cluster: str, index: int = 0) -> Blueprint:
        """What a replica would be made from today."""
        assignment, job = self.assignment("", name, cluster, index=index), self.job(name, cluster, index=index)
        fields = Blueprint.ENGINE_FIELDS + (Blueprint.PLUGIN_FIELDS if assignment.tool_cache == "engine" else ())
        fields += ("node_values",) if assignment.node_values else ()  # so that other blueprints keep their versions
        pooled = self.pooled(name, cluster, index)
        return Blueprint(
            engine={field: getattr(assignment, field) for field in fields + (Blueprint.POOL_FIELDS if pooled else ())},
            job={"nodes": job.nodes, "gpus": job.gpus} if pooled else job.kept_for_life,
        )

    def join_file(self, url: str, token: str, cluster: str, *, give_up_after: float | None = None) -> JoinFile:
        site, patience = self.clusters.get(cluster, _LOCAL), give_up_after or self.link.give_up_after
        return JoinFile(url, token, site.proxy, site.ca_file, patience, relay=site.transport == "relay")

    def assignment(
        self, replica: str, name: str, cluster: str, blueprint: Blueprint | None = None, index: int = 0
    ) -> Assignment:
        model = self.models[name]
        placement = self.placement(name, cluster, index)
        job, env = self.job(name, cluster, index=index), model.env | placement.env
        assignment = Assignment(
            replica=replica,
            model=name,
            cluster=cluster,
            engine="command" if model.command else model.engine,
            path=placement.path or model.path or name,
            executable=placement.executable or model.executable,
            revision=model.revision,
            container=job.container,
            gpus=math.ceil(job.gpus),
            command=model.command,
            args=model.with_lora(model.args if placement.args is None else placement.args),
            env={variable: str(value) for variable, value in env.items()},
            node_values=[variable for variable, value in env.items() if isinstance(value, NodeValue)],
            concurrency=model.replicas.concurrency,
            start_timeout=model.start_timeout,
            drain_timeout=self.drain_timeout,
            stuck_after=model.stuck_after,
            tool_cache=model.tool_cache,
            draft_tokens=model.draft_tokens,
            longest_drain=self.longest_drain,
            health=model.health,
            has_adapters=model.adapters is not None,
            has_routes=bool(model.routes),
        )
        if self.pooled(name, cluster, index):
            sleep = model.sleep if model.may_sleep(job.gpus) else False
            assignment = replace(assignment, gpu_share=min(1, job.gpus), sleep=sleep)
        unless_stored: dict[str, Any] = {"tool_cache": "gateway", "node_values": [], "gpu_share": None, "sleep": False}
        return replace(assignment, **unless_stored | blueprint.engine) if blueprint else assignment
