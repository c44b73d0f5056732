"""vLLM. It listens on a Unix socket, because its API key leaves routes such as `/invocations` open."""

import re
from typing import Any

from hotpool_core.replicas import Assignment
from hotpool_endpoints.engine_client import EngineClient, ServedModel
from hotpool_endpoints.engines.engine import Engine, Host, Launch, Load, free_port, operators_key, program

_PARALLEL_SIZE = re.compile(r"(-tp|-pp|-dp|--(tensor|pipeline|data)[-_]parallel[-_]size)(=.*)?")
_GAUGE = re.compile(rb"\nvllm:(num_requests_waiting|kv_cache_usage_perc)\{[^\n]*\} ([0-9.e+-]+)")
_WEIGHTS = re.compile(r"Model loading took (\d+(?:\.\d+)?) GiB")
USABLE = 0.9  # of a GPU in a pool. Each engine that sleeps there keeps a little of the rest
_PATIENCE = 60
_VERSION = re.compile(rb'"version": ?"((\d+)\.(\d+)(?:\.(\d+))?[\w.+-]{0,40})"')
# The first version in which each route heeds `cache_salt`, for every model. Earlier ones ignore it without a word.
_SALTED_SINCE = {
    **dict.fromkeys(("/v1/chat/completions", "/v1/completions", "/v1/responses"), (0, 10, 2)),
    "/v1/messages": (0, 27, 0),
}


class Vllm(Engine):
    accepts = frozenset({"cache_salt", "priority"})

    def launch(self, assignment: Assignment, host: Host) -> Launch:
        socket, revision = host.private / "vllm.sock", assignment.revision
        # Tensors are split within a node, where links are fast, and layers across nodes; unless `args` split them.
        derived = not any(_PARALLEL_SIZE.fullmatch(word) for word in assignment.args)
        serve = [program(assignment, "vllm"), "serve", assignment.path]
        serve += ["--revision", revision, "--tokenizer-revision", revision] if revision else []
        serve += ["--tensor-parallel-size", str(assignment.gpus)] if assignment.gpus > 1 and derived else []
        if host.nodes > 1:
            serve += ["--pipeline-parallel-size", str(host.nodes)] if derived else []
            serve += ["--nnodes", str(host.nodes), "--master-addr", host.head, "--master-port", str(free_port())]
        if assignment.gpu_share:
            serve += ["--gpu-memory-utilization", f"{USABLE * assignment.gpu_share:.3g}"]
        serve += ["--enable-prompt-tokens-details", "--disable-uvicorn-access-log"]
        serve += ["--scheduling-policy", "priority", *assignment.args]  # so that its own queue puts batches last
        serve += ["--served-model-name", assignment.model]
        return Launch(
            argv=[*serve, "--uds", str(socket)],
            followers=[[*serve, "--node-rank", str(rank), "--headless"] for rank in range(1, host.nodes)],
            # A redirect would lead an allowed media URL to any address inside the cluster.
            env={"VLLM_NO_USAGE_STATS": "1", "VLLM_MEDIA_URL_ALLOW_REDIRECTS": "0"} | assignment.env,
            socket=socket,
            key=operators_key(assignment),
        )

    def weights_size(self, assignment: Assignment, log: str) -> int:
        on_each = _WEIGHTS.search(log)
        return int(float(on_each[1]) * assignment.gpus * (1 << 30)) if on_each else 0

    async def load(self, client: EngineClient) -> Load:
        _, metrics = await client.get("/metrics")
        gauges = [(name, float(value)) for name, value in _GAUGE.findall(metrics)]
        return Load(
            waiting=int(sum(value for name, value in gauges if name == b"num_requests_waiting")),
            kv_cache_usage=max((value for name, value in gauges if name == b"kv_cache_usage_perc"), default=0),
        )


def accepted_by(served: ServedModel) -> frozenset[str]:
    """For a server of which we know only its listing: a `command`, or one that already runs."""
    return Vllm.accepts if served.is_vllm else frozenset()


async def traits_of(client: EngineClient) -> dict[str, Any]:
    """The fields of a vLLM's `Status` that depend on its version. Raises `UpstreamFailed`."""
    if not (found := _VERSION.search((await client.get("/version", patience=_PATIENCE))[1])):
        return {}
    version = tuple(int(number) for number in found.groups(b"0")[1:])
    unsalted = frozenset(route for route, since in _SALTED_SINCE.items() if version < since)
    if unsalted and b'enable_prefix_caching="False"' in (await client.get("/metrics", patience=_PATIENCE))[1]:
        unsalted = frozenset()
    return {"version": found[1].decode(), "unsalted": unsalted}
