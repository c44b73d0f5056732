"""What the gateway benchmarks call: Hotpool in each of its ways, and its peers, each in an environment of its own."""

import json

import httpx2
import psutil

from benchmarks.load import Target
from hotpool_endpoints.engines.install import VenvSpec
from tests.support.lab import listens
from tests.support.ports import free_port
from tests.support.waiting import eventually

ROUTER = VenvSpec(
    "vllm-router-0.1.17", "vllm-router", "vllm-router", lambda env: env.pip_install("vllm-router==0.1.17")
)
LITELLM = VenvSpec("litellm-1.108.22", "litellm", "LiteLLM", lambda env: env.pip_install("litellm[proxy]==1.108.22"))
# A scripted engine that notes nothing, and whose answers can be continued.
AS_VLLM = ("--journal", "", "--weights", "w")
# Every kind of limit is on, and none is ever reached.
LIMITS = {"concurrent": 10**5, "requests_per_minute": 10**8, "tokens_per_minute": 10**12, "tokens_per_month": 10**14}
POOL = {"local": {"pool": {"gpus": 1, "min_jobs": 1}}}


def _answering(port, path):
    url = f"http://127.0.0.1:{port}"
    eventually(lambda: listens(port) and httpx2.get(url + path, trust_env=False).status_code == 200, 300)
    return url


def router(lab, engine):
    ROUTER.install(lambda line: None)
    port = free_port()
    process = lab.spawn(
        *(ROUTER.executable, "--host", "127.0.0.1", "--port", port, "--worker-urls", engine.url.removesuffix("/v1")),
        *("--prometheus-host", "127.0.0.1", "--prometheus-port", free_port(), "--policy", "round_robin"),
        log="router.log",
        env={"TOKIO_WORKER_THREADS": "1"},
    )
    return Target(
        "vllm-router", _answering(port, "/health"), "none", "scripted", {"gateway": psutil.Process(process.pid)}
    )


def litellm(lab, engine):
    LITELLM.install(lambda line: None)
    port, model = free_port(), {"model": "openai/scripted", "api_base": engine.url, "api_key": "none"}
    settings = {
        "model_list": [{"model_name": "scripted", "litellm_params": model}],
        "general_settings": {"master_key": "sk-1"},
    }
    (lab.folder / "litellm.yaml").write_text(json.dumps(settings))
    process = lab.spawn(
        *(LITELLM.executable, "--config", "litellm.yaml", "--host", "127.0.0.1", "--port", port),
        *("--num_workers", 1, "--telemetry", "False"),
        log="litellm.log",
        env={"LITELLM_LOCAL_MODEL_COST_MAP": "True"},
    )
    url = _answering(port, "/health/liveliness")
    return Target("LiteLLM", url, "sk-1", "scripted", {"gateway": psutil.Process(process.pid)}, slow=True)


def hotpool(name, gateway, model):
    processes = {"gateway": psutil.Process(gateway.process.pid)}
    if (replica := gateway.replicas(model=model)[0])["cluster"] == "local" and replica["job_id"]:
        processes["node agent"] = psutil.Process(int(replica["job_id"]))
    return Target(name, gateway.url, gateway.key, model, processes)
