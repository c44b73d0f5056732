"""Hotpool: one OpenAI-compatible URL for the models on your HPC clusters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hotpool.agent.run import AgentResult, run_agent, run_agent_async
    from hotpool.agent.speculate import speculate
    from hotpool.agent.toolbox import Toolbox
    from hotpool.batch.library import run_batch
    from hotpool.service import connect, connect_async
    from hotpool_core.errors import HotpoolError
    from hotpool_speculation.patterns import Patterns

__version__ = "0.2.0"  # of both packages
__all__ = [
    "AgentResult",
    "HotpoolError",
    "Patterns",
    "Toolbox",
    "connect",
    "connect_async",
    "run_agent",
    "run_agent_async",
    "run_batch",
    "speculate",
]

# Loaded on first use: the node agent imports this package too, and has no use for the OpenAI SDK.
_HOMES = {
    **dict.fromkeys(["AgentResult", "run_agent", "run_agent_async"], "hotpool.agent.run"),
    **dict.fromkeys(["connect", "connect_async"], "hotpool.service"),
    "run_batch": "hotpool.batch.library",
    "speculate": "hotpool.agent.speculate",
    "HotpoolError": "hotpool_core.errors",
    "Patterns": "hotpool_speculation.patterns",
    "Toolbox": "hotpool.agent.toolbox",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'hotpool' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
