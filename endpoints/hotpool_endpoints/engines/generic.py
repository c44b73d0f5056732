"""Engines of which Hotpool knows only the OpenAI API and `GET /health`."""

import re
import shutil

from hotpool_core.replicas import Assignment
from hotpool_core.secrets import new_secret
from hotpool_endpoints.engines import socket_hook
from hotpool_endpoints.engines.engine import Engine, Host, Launch, free_port, operators_key, program, with_python_path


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


class CommandEngine(Engine):
    """The operator's own command line. If it has `{rank}`, it runs on each of the job's nodes."""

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
