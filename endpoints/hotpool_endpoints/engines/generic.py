"""Engines of which Hotpool knows only the OpenAI API and `GET /health`."""

from pathlib import Path

from hotpool_core.replicas import Assignment
from hotpool_endpoints.engine_client import EngineClient
from hotpool_endpoints.engines.engine import Launch, Load, free_port
from hotpool_endpoints.engines.install import find_program


class _Generic:
    accepts: frozenset[str] = frozenset()

    def own_name(self, assignment: Assignment) -> str | None:
        return None

    async def load(self, client: EngineClient) -> Load:
        return Load()


class Transformers(_Generic):
    """Hugging Face's `transformers serve`, which runs anywhere that PyTorch does."""

    def launch(self, assignment: Assignment, private: Path) -> Launch:
        port = free_port()
        program = assignment.executable or find_program("transformers")
        address = ("--host", "127.0.0.1", "--port", str(port))
        return Launch([program, "serve", assignment.path, *assignment.args, *address], port=port)

    def own_name(self, assignment: Assignment) -> str | None:
        return assignment.path


class Command(_Generic):
    """The operator's own command line."""

    def launch(self, assignment: Assignment, private: Path) -> Launch:
        port, socket = free_port(), private / "engine.sock"
        words = assignment.command + assignment.args
        values = {"{port}": str(port), "{socket}": str(socket), "{model}": assignment.model, "{path}": assignment.path}
        argv = words
        for placeholder, value in values.items():
            argv = [word.replace(placeholder, value) for word in argv]
        if any("{socket}" in word for word in words):
            return Launch(argv, socket=socket)
        return Launch(argv, port=port)
