"""Hotpool: one OpenAI-compatible URL for the models on your HPC clusters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hotpool.service import connect, connect_async
    from hotpool_core.errors import HotpoolError

__all__ = ["HotpoolError", "connect", "connect_async"]

# Loaded on first use: the node agent imports this package too, and has no use for the OpenAI SDK.
_HOMES = {"HotpoolError": "hotpool_core.errors", "connect": "hotpool.service", "connect_async": "hotpool.service"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hotpool' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
