"""vLLM. It listens on a Unix socket, because its API key leaves routes such as `/invocations` open."""

import re

from hotpool_core.replicas import Assignment
from hotpool_endpoints.engine_client import EngineClient, ServedModel
from hotpool_endpoints.engines.engine import Engine, Host, Launch, Load, free_port, program

_PARALLEL_SIZE = re.compile(r"(-tp|-pp|-dp|--(tensor|pipeline|data)[-_]parallel[-_]size)(=.*)?")
_GAUGE = re.compile(rb"\nvllm:(num_requests_waiting|kv_cache_usage_perc)\{[^\n]*\} ([0-9.e+-]+)")
_WEIGHTS = re.compile(r"Model loading took (\d+(?:\.\d+)?) GiB")
_USABLE = 0.9  # of a GPU in a pool. Each engine that sleeps there keeps a little of the rest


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
            serve += ["--gpu-memory-utilization", f"{_USABLE * assignment.gpu_share:.3g}"]
        serve += ["--enable-prompt-tokens-details", "--disable-uvicorn-access-log"]
        serve += ["--scheduling-policy", "priority", *assignment.args]  # so that its own queue puts batches last
        serve += ["--served-model-name", assignment.model]
        return Launch(
            argv=[*serve, "--uds", str(socket)],
            followers=[[*serve, "--node-rank", str(rank), "--headless"] for rank in range(1, host.nodes)],
            # A redirect would lead an allowed media URL to any address inside the cluster.
            env={"VLLM_NO_USAGE_STATS": "1", "VLLM_MEDIA_URL_ALLOW_REDIRECTS": "0"} | assignment.env,
            socket=socket,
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
