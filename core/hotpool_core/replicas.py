"""What the gateway, the scheduler and the node agent say to each other about a replica."""

import hashlib
import math
from enum import StrEnum
from typing import Any, ClassVar

from msgspec import Struct, json

from hotpool_core.environment import NodeValue

TOLD_TO_END = "Its job was told to end."  # by its workload manager, as in a preemption. That counts as a failure

_TIME_TO_STOP = 15


class State(StrEnum):
    QUEUED = "queued"
    LOADING = "loading"
    READY = "ready"
    ASLEEP = "asleep"
    DRAINING = "draining"
    STOPPED = "stopped"
    FAILED = "failed"

    @property
    def ended(self) -> bool:
        return self in (State.STOPPED, State.FAILED)


class Outlook(StrEnum):
    """Why a job waits, in the same terms for every workload manager."""

    WILL_START = "will_start"
    NEEDS_ROOM = "needs_room"  # the account is at a limit, so one of our own jobs must end
    NEVER = "never"  # unless somebody changes something


class JoinFile(Struct, frozen=True, omit_defaults=True):
    """All that a node needs to reach its gateway. It holds secrets, so only its owner may read it."""

    url: str
    token: str
    proxy: str | None = None
    ca_file: str | None = None
    give_up_after: float = 600
    relay: bool = False


class Assignment(Struct, frozen=True, kw_only=True):
    """One replica that a node is to run. It comes from the gateway's record of the replica, never from the node."""

    replica: str
    model: str
    cluster: str
    engine: str
    path: str
    executable: str | None = None
    revision: str | None = None
    container: list[str] = []
    gpus: int = 0  # on each node
    command: list[str] = []
    args: list[str] = []
    env: dict[str, str] = {}
    concurrency: int
    start_timeout: float
    drain_timeout: float
    stuck_after: float
    tool_cache: str
    draft_tokens: int
    longest_drain: float = 3600  # for a node that knows of no end to its job
    node_values: list[str] = []  # the entries of `env` that name the node's variables
    gpu_share: float | None = None  # in a pool: how much it has of each of its GPUs
    sleep: bool | None = False  # None: if the engine turns out to be able to
    health: str | None = None
    has_adapters: bool = False
    has_routes: bool = False  # of its own, so it need not know OpenAI's

    @property
    def environment(self) -> dict[str, str]:
        return {name: NodeValue(value) if name in self.node_values else value for name, value in self.env.items()}


class Blueprint(Struct, frozen=True):
    """The settings that a replica keeps for life, so that changing them takes a roll-out. It may hold secrets.

    The queue, the account and the time limits are not among them: a new job always gets today's.
    """

    ENGINE_FIELDS: ClassVar = (
        "engine",
        "path",
        "executable",
        "revision",
        "container",
        "gpus",
        "command",
        "args",
        "env",
        "concurrency",
    )
    # Only with `tool_cache: engine`, so that other blueprints have the versions that earlier releases gave them.
    PLUGIN_FIELDS: ClassVar = ("tool_cache", "draft_tokens")
    POOL_FIELDS: ClassVar = ("gpu_share", "sleep")  # likewise, only in a pool
    JOB_FIELDS: ClassVar = (
        "nodes",
        "gpus",
        "cpus",
        "select",
        "directives",
        "setup",
        "container",
        "user_endpoint_config",
    )
    LATER_JOB_FIELDS: ClassVar = ("gpu_type", "memory")

    engine: dict[str, Any]  # fields of its `Assignment`
    job: dict[str, Any]  # of its `JobOptions`

    @property
    def version(self) -> str:
        return version_of(self)

    @property
    def gpus(self) -> int:
        return math.ceil(float(self.job["nodes"] * self.job["gpus"]))


def enables_lora(words: list[str]) -> bool:
    return not {"--enable-lora", "--enable_lora"}.isdisjoint(words)


def version_of(settings: object) -> str:
    return hashlib.sha256(json.encode(settings, order="sorted", enc_hook=str)).hexdigest()[:12]


def time_to_serve(walltime: float, drain_timeout: float) -> float:
    """A job is killed at its walltime, so its replica drains this long after the job's start."""
    return walltime - min(drain_timeout + _TIME_TO_STOP, walltime / 4)


def time_to_finish(walltime: float) -> float:
    """How long after a job's start its last requests are given up, so that it can end before it is killed."""
    return walltime - min(_TIME_TO_STOP, walltime / 8)
