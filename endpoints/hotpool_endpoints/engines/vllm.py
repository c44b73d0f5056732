"""vLLM. It listens on a Unix socket, because its API key leaves routes such as `/invocations` open."""

import dataclasses
import re
from typing import Any

from msgspec.structs import replace

from hotpool_core.about import About, Capability
from hotpool_core.replicas import Assignment, enables_lora
from hotpool_endpoints.engine_client import EngineClient, ServedModel
from hotpool_endpoints.engines.engine import Engine, Host, Launch, Load, flag, free_port, operators_key, program

_PARALLEL_SIZE = re.compile(r"(-tp|-pp|-dp|--(tensor|pipeline|data)[-_]parallel[-_]size)(=.*)?")
_GAUGE = re.compile(rb"\nvllm:(num_requests_waiting|kv_cache_usage_perc)\{[^\n]*\} ([0-9.e+-]+)")
_WEIGHTS = re.compile(r"Model loading took (\d+(?:\.\d+)?) GiB")
USABLE = 0.9  # of a GPU in a pool. Each engine that sleeps there keeps a little of the rest
_PATIENCE = 60
_GENERATES = frozenset[str]({Capability.CHAT, Capability.COMPLETIONS, Capability.TOOLS})
_POOLING_TASKS = {"embed": Capability.EMBEDDINGS, "classify": Capability.CLASSIFY, "score": Capability.RERANK}
_LENGTH = re.compile(r"(\d+(?:\.\d+)?)([kKmM]?)")
_FACTORS = {"": 1, "k": 1000, "K": 1 << 10, "m": 1000**2, "M": 1 << 20}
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
        serve += ["--enable-prompt-tokens-details", "--enable-tokenizer-info-endpoint", "--disable-uvicorn-access-log"]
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

    def foresee(self, assignment: Assignment) -> About:
        return replace(_by_its_flags(super().foresee(assignment), assignment.args), engine="vllm")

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


def _by_its_flags(about: About, args: list[str]) -> About:
    def given(*names: str) -> str | None:
        return None if (value := flag(args, *names)) == "auto" else value

    if given("--runner") == "pooling" or given("--convert", "--task") in _POOLING_TASKS:
        can, cannot = {Capability.POOLING, _POOLING_TASKS.get(given("--convert", "--task") or "")}, _GENERATES
    elif given("--enable-auto-tool-choice") is not None:
        can, cannot = {Capability.CHAT, Capability.COMPLETIONS, Capability.TOOLS}, frozenset()
    else:
        can, cannot = set(), frozenset()
    length = _LENGTH.fullmatch(given("--max-model-len") or "")
    return replace(
        about,
        can=frozenset(filter(None, can)),
        cannot=cannot,
        max_model_len=int(float(length[1]) * _FACTORS[length[2]]) if length else None,
        revision=given("--revision") or about.revision,
        dtype=given("--dtype"),
        quantization=given("--quantization", "-q"),
    )


def accepted_by(served: ServedModel) -> frozenset[str]:
    """For a server of which we know only its listing: a `command`, or one that already runs."""
    return Vllm.accepts if served.is_vllm else frozenset()


def taking_adapters(launch: Launch, assignment: Assignment) -> Launch:
    """vLLM loads them at anyone's word, so only where nobody else can reach it. It must then have one API server."""
    argv, servers = launch.argv, flag(launch.argv, "--api-server-count", "-asc")
    if (servers or flag(argv, "--data-parallel-size", "-dp") or "1") != "1":
        if servers or assignment.command or not assignment.has_adapters:
            return launch
        argv = [*argv, "--api-server-count", "1"]
    if not (enables_lora(argv) and (launch.socket or launch.key)):
        return launch
    return dataclasses.replace(launch, argv=argv, env={"VLLM_ALLOW_RUNTIME_LORA_UPDATING": "1"} | launch.env)


async def traits_of(client: EngineClient) -> dict[str, Any]:
    """The fields of a vLLM's `Status` that depend on its version. Raises `UpstreamFailed`."""
    if not (found := _VERSION.search((await client.get("/version", patience=_PATIENCE))[1])):
        return {}
    version = tuple(int(number) for number in found.groups(b"0")[1:])
    unsalted = frozenset(route for route, since in _SALTED_SINCE.items() if version < since)
    if unsalted and b'enable_prefix_caching="False"' in (await client.get("/metrics", patience=_PATIENCE))[1]:
        unsalted = frozenset()
    return {"version": found[1].decode(), "unsalted": unsalted}
