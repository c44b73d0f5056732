"""The settings for clusters, and for the jobs that run on them."""

import math
import re
import shlex
from datetime import UTC, datetime
from itertools import takewhile
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, Self
from uuid import UUID

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    SecretStr,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from hotpool_core.replicas import Blueprint, version_of
from hotpool_core.settings.access import Members
from hotpool_core.settings.scaling import GpuHours
from hotpool_core.settings.values import (
    Count,
    Environment,
    Folder,
    HttpUrl,
    Interval,
    Line,
    Misplaced,
    Positive,
    Section,
    Size,
    Word,
)

PERSON = "{person}"
_HIDES_THE_JOB = re.compile(r"--(array|clusters?|chdir|wrap|wait)(=.*)?|-[JDI]")


def _options(line: str) -> str:
    """Directives are passed as arguments, where a stray word would be taken for the script to run."""
    words = shlex.split(line.removeprefix("#SBATCH").removeprefix("#PBS"))
    words = list(takewhile(lambda word: not word.startswith("#"), words))
    if not words or not words[0].startswith("-"):
        raise ValueError("must be an option of sbatch or qsub, such as `--exclusive` or `-l filesystems=home`")
    if any(_HIDES_THE_JOB.fullmatch(word) for word in words):
        raise ValueError("would keep Hotpool from following the job, which must be one plain job on this cluster")
    return shlex.join(words)


def _lines(given: Any) -> Any:
    return "\n".join(given) if isinstance(given, list) and all(isinstance(line, str) for line in given) else given


def _words(given: Any) -> Any:
    return shlex.split(given) if isinstance(given, str) else given


def _typed(given: Any) -> Any:
    """An endpoint's schema tells numbers and booleans from text, and here ours cannot say which is meant."""
    if isinstance(given, dict):
        return {key: _typed(value) for key, value in given.items()}
    if isinstance(given, list):
        return [_typed(value) for value in given]
    return getattr(given, "as_yaml_reads_it", given)


def _whole_or_a_share(gpus: float) -> float:
    if gpus.is_integer():
        return int(gpus)
    if not 0.05 <= gpus < 1:
        raise ValueError("must be a whole number, or a share of one GPU from 0.05 to below 1")
    return gpus


Gpus = Annotated[float, Field(ge=0, le=1024), AfterValidator(_whole_or_a_share)]
Moment = Annotated[datetime, AfterValidator(lambda moment: moment if moment.tzinfo else moment.replace(tzinfo=UTC))]


class JobOptions(Section):
    """A cluster sets these for all its jobs, and a model may replace each one there."""

    queue: Line | None = None
    batch_queue: Line | None = None
    account: Line | None = None
    qos: Line | None = None
    preemptible: bool = False
    walltime: Annotated[Interval, Field(ge=60)] | None = None
    nodes: Positive = 1
    gpus: Gpus = 0  # on each node
    gpu_type: Word | None = None
    gpu_memory: Size | None = None  # of each GPU; only `check` reads it
    cpus: Positive | None = None
    memory: Size | None = None  # on each node
    select: Line | None = None
    directives: list[Annotated[Line, AfterValidator(_options)]] = []
    setup: Annotated[str, BeforeValidator(_lines)] = ""
    container: Annotated[list[str], BeforeValidator(_words)] = []
    user_endpoint_config: Annotated[dict[str, Any], BeforeValidator(_typed)] = {}

    @property
    def kept_for_life(self) -> dict[str, Any]:
        """The options that take a new job to change. Those that came later count only if set, so versions stay."""
        later = {field: getattr(self, field) for field in Blueprint.LATER_JOB_FIELDS if getattr(self, field)}
        return {field: getattr(self, field) for field in Blueprint.JOB_FIELDS} | later


class Placement(JobOptions):
    """What differs about a model on one cluster."""

    path: str | None = None
    executable: str | None = None
    args: list[str] | None = None
    env: Environment = Field(default={}, repr=False)


def _one_or_a_list(given: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return validate(given) if isinstance(given, list) else [Placement.model_validate(given)]


Placements = Annotated[list[Placement], Field(min_length=1, max_length=20), WrapValidator(_one_or_a_list)]


class Window(Section):
    start: Moment
    end: Moment

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.end <= self.start:
            raise Misplaced("must be after `start`", "end")
        return self


class Pool(Section):
    """Jobs that all take the same GPUs, and that replicas share."""

    gpus: Annotated[int, Field(ge=0, le=64)]
    memory: Size | None = None  # of each job, for replicas that are asleep
    min_jobs: Count = 0
    max_jobs: Positive | None = None  # a successor comes on top

    @model_validator(mode="after")
    def _ordered(self) -> Self:
        if self.max_jobs is not None and self.max_jobs < self.min_jobs:
            raise Misplaced(f"is less than `min_jobs`, which is {self.min_jobs}", "max_jobs")
        return self


class Data(Section):
    """Where people's batches may read and write on a cluster."""

    root: Line
    wrapper: Annotated[list[str], BeforeValidator(_words)] = []
    collection: UUID | None = None
    collection_folder: Folder | None = None  # the cluster's `folder`, as the collection names it
    transfer_over: Size = 100 << 20

    @model_validator(mode="after")
    def _ones_own(self) -> Self:
        root = PurePosixPath(self.root)
        if not root.is_absolute() or ".." in root.parts or PERSON not in self.root:
            raise Misplaced(f"must be a full path with {PERSON} in it, such as /eagle/inference/{PERSON}", "root")
        return self

    def split(self, person: str) -> tuple[str, str]:
        """The part of the root that is the same for everyone, and this person's own."""
        parts = PurePosixPath(self.root).parts
        first = next(place for place, part in enumerate(parts) if PERSON in part)
        return str(PurePosixPath(*parts[:first])), "/".join(parts[first:]).replace(PERSON, person)


_OF_A_WHOLE_JOB = JobOptions.model_fields.keys() - {"nodes", "gpus", "gpu_memory", "container"}


class Cluster(JobOptions):
    scheduler: Literal["local", "slurm", "pbs", "endpoint"] = "local"
    globus_compute: UUID | None = None
    transport: Literal["link", "relay"] = "link"
    folder: Folder = "~/.hotpool"
    poll_interval: Interval = 30
    pool: Pool | None = None
    max_gpus: Count | None = None
    max_jobs: Count | None = None
    gpu_hours_per_month: GpuHours | None = None
    maintenance: list[Window] = []
    env: Environment = Field(default={}, repr=False)
    proxy: HttpUrl | None = Field(default=None, repr=False)
    ca_file: str | None = None
    tunnelled: bool = False
    allow: Members | None = None
    data: Data | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.scheduler == "local" and self.globus_compute:
            raise Misplaced("needs `scheduler: slurm`, `pbs` or `endpoint`", "globus_compute")
        if self.scheduler == "local" and (self.queue or self.account):
            raise Misplaced("needs `scheduler: slurm` or `pbs`", "queue" if self.queue else "account")
        if self.batch_queue and self.scheduler not in ("slurm", "pbs"):
            raise Misplaced("needs `scheduler: slurm` or `pbs`", "batch_queue")
        if self.scheduler == "endpoint" and not self.globus_compute:
            raise Misplaced("needs `globus_compute`, the endpoint's UUID", "scheduler")
        if self.transport == "relay" and (not self.globus_compute or self.scheduler == "endpoint"):
            raise Misplaced("needs `scheduler: slurm` or `pbs`, and `globus_compute` on a login node", "transport")
        if self.data and self.scheduler == "endpoint":
            raise Misplaced("needs a login node, so `scheduler: slurm`, `pbs` or `local`", "data")
        if self.pool and self.nodes > 1:
            raise Misplaced("a pool's job has one node. Set `nodes` on the models that need more", "nodes")
        if self.pool and self.max_gpus is not None and max(1, self.pool.min_jobs) * self.pool.gpus > self.max_gpus:
            raise Misplaced(f"needs more GPUs than the cluster's `max_gpus`, {self.max_gpus}", "pool")
        if self.pool and self.max_jobs is not None and self.pool.min_jobs > self.max_jobs:
            raise Misplaced(f"is more than the cluster's `max_jobs`, {self.max_jobs}", "pool", "min_jobs")
        return self

    def job(self, placement: Placement) -> JobOptions:
        """In a pool, only the GPUs and the container are the replica's own."""
        source = {name: placement if name in placement.model_fields_set else self for name in JobOptions.model_fields}
        values = {name: getattr(section, name) for name, section in source.items()}
        values["gpus"] = self._gpus_on_each_node(placement)
        return JobOptions.model_construct(**values)

    def _gpus_on_each_node(self, placement: Placement) -> float:
        if "gpus" in placement.model_fields_set:
            return placement.gpus
        if self.pool and "gpus" not in self.model_fields_set:
            return self.pool.gpus if placement.nodes > 1 else min(1, self.pool.gpus)
        return self.gpus

    def pools(self, placement: Placement) -> bool:
        """A model that needs several nodes, or other job options, gets jobs of its own."""
        return bool(self.pool) and placement.nodes == 1 and _OF_A_WHOLE_JOB.isdisjoint(placement.model_fields_set)

    def pool_job(self, gpus: int) -> JobOptions:
        return self.job(Placement(gpus=gpus, container=[]))

    @property
    def pool_version(self) -> str:
        """It changes with the settings that a job of the pool keeps for life."""
        return version_of(self.pool_job(self.pool.gpus if self.pool else 0).kept_for_life)

    def maintenance_at(self, now: float) -> Window | None:
        return next((w for w in self.maintenance if w.start.timestamp() <= now < w.end.timestamp()), None)

    def next_maintenance(self, now: float) -> float:
        """When the next window starts, or infinity."""
        return min((w.start.timestamp() for w in self.maintenance if w.start.timestamp() > now), default=math.inf)


class ComputeClient(Section):
    """The Globus client that owns the Compute endpoints."""

    client_id: UUID
    client_secret: SecretStr
