"""vLLM. It listens on a Unix socket, because its API key leaves routes such as `/invocations` open."""

import re
from pathlib import Path

from hotpool_core.replicas import Assignment
from hotpool_endpoints.engine_client import EngineClient, ServedModel
from hotpool_endpoints.engines.engine import Launch, Load
from hotpool_endpoints.engines.install import find_program

_GAUGE = re.compile(rb"\nvllm:(num_requests_waiting|kv_cache_usage_perc)\{[^\n]*\} ([0-9.e+-]+)")


class Vllm:
    accepts = frozenset({"cache_salt", "priority"})

    def launch(self, assignment: Assignment, private: Path) -> Launch:
        socket = private / "vllm.sock"
        return Launch(
            argv=[
                assignment.executable or find_program("vllm"),
                *("serve", assignment.path),
                *("--enable-prompt-tokens-details", "--disable-uvicorn-access-log"),
                *assignment.args,
                *("--served-model-name", assignment.model, "--uds", str(socket)),
            ],
            # A redirect would lead an allowed media URL to any address inside the cluster.
            env={"VLLM_NO_USAGE_STATS": "1", "VLLM_MEDIA_URL_ALLOW_REDIRECTS": "0"},
            socket=socket,
        )

    def own_name(self, assignment: Assignment) -> str | None:
        return None

    async def load(self, client: EngineClient) -> Load:
        _, metrics = await client.get("/metrics")
        gauges = [(name, float(value)) for name, value in _GAUGE.findall(metrics)]
        return Load(
            waiting=int(sum(value for name, value in gauges if name == b"num_requests_waiting")),
            kv_cache_usage=max((value for name, value in gauges if name == b"kv_cache_usage_perc"), default=0),
        )


def accepted_by(served: ServedModel) -> frozenset[str]:
    """For a server of which we know only its listing: a `command`, or one that already runs."""
    return Vllm.accepts if served.owned_by == "vllm" else frozenset()
