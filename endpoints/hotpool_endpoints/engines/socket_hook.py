"""Lets `transformers serve`, which has no option for a Unix socket, take a socket's path as its `--host`.

The engine's Python loads a copy as `sitecustomize`, so it imports nothing of Hotpool's. Should it not be loaded, the
engine cannot listen at all, and so never falls back to a port.
"""

import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from pathlib import Path
from typing import Any


def _run_the_sites_own() -> None:
    """Python loads only the first `sitecustomize` that it finds."""
    others = [folder for folder in sys.path if Path(folder) != Path(__file__).parent]
    if (spec := PathFinder.find_spec("sitecustomize", others)) and spec.loader:
        spec.loader.exec_module(module_from_spec(spec))


def _take_a_path_for_a_socket() -> None:
    import uvicorn

    original = uvicorn.Config.__init__

    def configure(self: uvicorn.Config, *args: Any, **options: Any) -> None:
        original(self, *args, **options)
        if self.host.startswith("/"):
            self.uds = self.host

    uvicorn.Config.__init__ = configure  # type: ignore[method-assign]


if __name__ == "sitecustomize":
    _run_the_sites_own()
    with suppress(ImportError):  # a wrapper may start other Pythons on the way
        _take_a_path_for_a_socket()
