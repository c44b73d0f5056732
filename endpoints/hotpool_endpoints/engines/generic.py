"""Engines of which Hotpool knows only the OpenAI API and `GET /health`."""

import re
import shutil
from contextlib import suppress
from importlib.metadata import distributions
from pathlib import Path

from msgspec.structs import replace

from hotpool_core.about import About, Capability
from hotpool_core.replicas import Assignment
from hotpool_core.secrets import new_secret
from hotpool_endpoints.engines import socket_hook
from hotpool_endpoints.engines.engine import (
    Engine,
    Host,
    Launch,
    flag,
    free_port,
    operators_key,
    program,
    with_python_path,
)


class Transformers(Engine):
    """Hugging Face's `transformers serve`, which runs anywhere that PyTorch does."""

    def launch(self, assignment: Assignment, host: Host) -> Launch:
        socket, hook = host.private / "engine.sock", host.private / "hook"
        hook.mkdir()
        shutil.copyfile(socket_hook.__file__, hook / "sitecustomize.py")
        serve = [program(assignment, "transformers"), "serve", self.own_name(assignment), *assignment.args]
        argv = with_python_path(hook, [*serve, "--host", str(socket)])
        return Launch(argv, assignment.env, socket=socket)

    def own_name(self, assignment: Assignment) -> str:
        return f"{assignment.path}@{assignment.revision}" if assignment.revision else assignment.path

    def foresee(self, assignment: Assignment) -> About:
        cannot = frozenset[str]({Capability.EMBEDDINGS, Capability.RERANK, Capability.CLASSIFY, Capability.POOLING})
        dtype = None if (given := flag(assignment.args, "--dtype")) == "auto" else given
        about = super().foresee(assignment)
        return replace(about, engine="transformers", can=frozenset([Capability.CHAT]), cannot=cannot, dtype=dtype)

    def inspect(self, assignment: Assignment) -> About:
        from huggingface_hub import try_to_load_from_cache

        about, found = self.foresee(assignment), shutil.which(program(assignment, "transformers"))
        if assignment.container or not found:
            return about
        packages = list(map(str, Path(found).parent.parent.glob("lib/*/site-packages")))
        version = next((each.version for each in distributions(name="transformers", path=packages)), None)
        env, revision = assignment.env, assignment.revision
        cache = env.get("HF_HUB_CACHE") or (Path(env["HF_HOME"], "hub") if "HF_HOME" in env else None)
        with suppress(ValueError):  # not a repository's name
            if isinstance(config := try_to_load_from_cache(assignment.path, "config.json", cache, revision), str):
                revision = Path(config).parent.name
        return replace(about, engine_version=version, revision=revision)


class CommandEngine(Engine):
    """The operator's own command line. If it has `{rank}`, it runs on each of the job's nodes."""

    def foresee(self, assignment: Assignment) -> About:
        """Only a command that is given the `path` is known to load it."""
        loads_it = any("{path}" in word for word in assignment.command + assignment.args)
        return super().foresee(assignment) if loads_it else About(revision=assignment.revision)

    def launch(self, assignment: Assignment, host: Host) -> Launch:
        port, socket = free_port(), host.private / "engine.sock"
        words = assignment.command + assignment.args
        values = {"port": port, "socket": socket, "model": assignment.model, "path": assignment.path}
        values |= {"nodes": host.nodes, "head": host.head, "key": (key := new_secret("hpe"))}
        env = {name: value.replace("{key}", key) for name, value in assignment.env.items()}
        has_key = any("{key}" in text for text in (*words, *assignment.env.values()))

        def argv(rank: int) -> list[str]:
            filled = values | {"rank": rank}
            return [re.sub(r"\{(\w+)\}", lambda found: str(filled.get(found[1], found[0])), word) for word in words]

        followers = [argv(rank) for rank in range(1, host.nodes) if any("{rank}" in word for word in words)]
        has_socket = any("{socket}" in word for word in words)
        return Launch(
            argv(0), env, socket if has_socket else None, port, key if has_key else operators_key(assignment), followers
        )
