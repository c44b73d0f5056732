"""The seam between the node agent and an inference engine."""

import os
import socket
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hotpool_core.about import About, public_name
from hotpool_core.replicas import Assignment
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.engines.install import find_program


@dataclass(frozen=True)
class Launch:
    """How to start an engine, and where it will listen: on a Unix socket, or else on a loopback port."""

    argv: list[str]
    env: dict[str, str] = field(default_factory=dict)
    socket: Path | None = None
    port: int | None = None
    key: str | None = field(default=None, repr=False)  # which the engine demands of its callers
    followers: Sequence[list[str]] = ()  # a command for each of the job's other nodes

    def client(self) -> EngineClient:
        root = "http://localhost" if self.socket else f"http://127.0.0.1:{self.port}"
        return EngineClient(root, socket=self.socket, api_key=self.key)


@dataclass(frozen=True)
class Host:
    """Where an engine is to run."""

    private: Path  # a folder that only this user can enter, and that goes when the engine does
    nodes: int = 1
    head: str = "127.0.0.1"  # this node's address, for the others


@dataclass(frozen=True)
class Load:
    waiting: int = 0
    kv_cache_usage: float = 0


class Engine(ABC):
    # The optional request fields that the gateway may add. Some engines refuse a field they do not know.
    accepts: frozenset[str] = frozenset()

    @abstractmethod
    def launch(self, assignment: Assignment, host: Host) -> Launch: ...

    def own_name(self, assignment: Assignment) -> str | None:
        """What the engine calls the model, if it cannot be told to use the model's public name."""
        return None

    def foresee(self, assignment: Assignment) -> About:
        """What the settings alone show."""
        return About(weights=public_name(assignment.path), revision=assignment.revision)

    def inspect(self, assignment: Assignment) -> About:
        """With what this host's files show. It may block."""
        return self.foresee(assignment)

    def weights_size(self, assignment: Assignment, log: str) -> int:
        """What its weights take of its GPUs' memory, if its log says."""
        return 0

    async def load(self, client: EngineClient) -> Load:
        return Load()


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return int(probe.getsockname()[1])


def program(assignment: Assignment, name: str) -> str:
    """Inside a container, what this host has installed is no guide."""
    return assignment.executable or (name if assignment.container else find_program(name))


def flag(args: Sequence[str], *names: str) -> str | None:
    """The value of the last of these options, in any of the ways that vLLM lets it be written."""
    value = None
    for word, following in zip(args, [*args[1:], ""], strict=False):
        name, equals, attached = word.partition("=")
        if name.replace("_", "-") in names:
            value = attached if equals else following
    return value


def operators_key(assignment: Assignment) -> str | None:
    """The key that the operator's own settings make vLLM demand."""
    given = flag([*assignment.command, *assignment.args], "--api-key")
    return given or (os.environ | assignment.env).get("VLLM_API_KEY") or None


def with_python_path(folder: Path, argv: Sequence[str]) -> list[str]:
    """In the command, so that it holds inside a container that takes no variables from outside or has its own path."""
    return ["/bin/sh", "-c", 'export PYTHONPATH="$0${PYTHONPATH:+:$PYTHONPATH}"; exec "$@"', str(folder), *argv]
