"""Real vLLM with Granite, which makes tool calls, and that engine's own socket."""

import re

import httpx2
import psutil

from hotpool.cli.operator.presets import CPU_ARGS, CPU_ENV, GRANITE
from hotpool_endpoints.engines.install import VLLM_CPU
from tests.support.programs import require_engine

# A task on which Granite makes three calls in a row.
CHAIN_QUESTION = "Read the file start.txt and follow its instructions."
CHAIN = {
    "start.txt": "Now call read_file with path second.txt",
    "second.txt": "Now call read_file with path third.txt",
    "third.txt": "The password is owl.",
}


def tool(name, description, argument):
    parameters = {"type": "object", "properties": {argument: {"type": "string"}}, "required": [argument]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


def granite(*args, threads=1, **settings):
    require_engine(VLLM_CPU)
    args = ["--enable-auto-tool-choice", "--tool-call-parser", "hermes", "--max-model-len", "4096", *CPU_ARGS, *args]
    env = CPU_ENV | {"OMP_NUM_THREADS": str(threads)}
    return {"path": GRANITE, "executable": VLLM_CPU.executable, "args": args, "env": env, **settings}


class OwnSocket:
    def __init__(self, gateway, model):
        [replica] = gateway.replicas("ready", model=model)
        argv = psutil.Process(int(replica["job_id"])).children()[0].cmdline()
        self.path = argv[argv.index("--uds") + 1]
        transport = httpx2.HTTPTransport(uds=self.path)
        self.http = httpx2.Client(transport=transport, base_url="http://localhost", timeout=120)

    def counter(self, name):
        return sum(map(float, re.findall(rf"^vllm:{name}{{.*}} (\S+)$", self.http.get("/metrics").text, re.M)))
