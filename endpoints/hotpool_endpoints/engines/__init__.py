"""The inference engines that a node can start."""

from collections.abc import Mapping

from hotpool_endpoints.engines.engine import Engine
from hotpool_endpoints.engines.generic import CommandEngine, Transformers
from hotpool_endpoints.engines.vllm import Vllm

ENGINES: Mapping[str, Engine] = {"vllm": Vllm(), "transformers": Transformers(), "command": CommandEngine()}
