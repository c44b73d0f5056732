"""Real vLLM in a pool's Slurm job that was submitted through Globus Compute, one engine of them in Apptainer."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest
from huggingface_hub.constants import HF_HUB_CACHE

from hotpool.cli.operator.presets import CPU_ARGS, CPU_ENV, MINILM, SMOLLM
from hotpool_endpoints.engines.install import TRANSFORMERS, VLLM_CPU
from tests.support.lab import QUESTION, ROOT, data_of
from tests.support.programs import require, require_engine
from tests.support.waiting import eventually

pytestmark = [pytest.mark.engine, pytest.mark.timeout(900)]

STORY = "Write a very long story about owls, in twenty chapters."
CHAT = {"messages": [{"role": "user", "content": STORY}], "max_tokens": 1500}
REQUESTS = {
    "/chat/completions": CHAT | {"ignore_eos": True},
    "/completions": {"prompt": STORY, "max_tokens": 1500, "ignore_eos": True},
    "/responses": {"input": STORY, "max_output_tokens": 1500, "ignore_eos": True},
    "/messages": CHAT,
}


def apptainer(lab):
    """An empty image, into which this machine's programs are bound."""
    for folder in ("usr", "etc", "tmp", "proc", "sys", "dev", "var/tmp"):
        (lab.folder / "image" / folder).mkdir(parents=True)
    for folder in ("bin", "lib", "lib64"):
        (lab.folder / "image" / folder).symlink_to(f"usr/{folder}")
    shared = ",".join(map(str, ["/usr", sys.base_prefix, VLLM_CPU.folder, HF_HUB_CACHE, ROOT]))
    return [require("apptainer"), "exec", "--userns", "--bind", shared, str(lab.folder / "image")]


def test_two_models_answer_from_one_job_one_sleeps_and_no_half_answer_is_passed_off_as_whole(lab, slurm, compute):
    require_engine(VLLM_CPU)
    require_engine(TRANSFORMERS)  # which comes with SmolLM2's weights
    common = {"executable": VLLM_CPU.executable, "env": CPU_ENV | {"OMP_NUM_THREADS": "1"}}
    models = {
        SMOLLM: common | {"args": [*CPU_ARGS, "--max-model-len", "auto"], "sleep": True},
        MINILM: common | {"args": [*CPU_ARGS, "--runner", "pooling", "--max-model-len", "256"], "sleep": False},
    }
    models[MINILM]["clusters"] = {"hpc": {"container": apptainer(lab)}}
    cluster = slurm.settings(lab, **compute.site(), walltime="30m", poll_interval="10s", pool={"gpus": 2})
    gateway = lab.serve(hot=False, **compute.settings, clusters={"hpc": cluster}, models=models)
    pulled = lab.hotpool("site", "pull", "-c", gateway.config, "--cluster", "hpc", env=compute.env, timeout=200)
    checked = lab.hotpool("check", "-c", gateway.config, env=compute.env, timeout=200)
    assert (pulled.returncode, checked.returncode) == (0, 0), pulled.stderr + checked.stdout
    gateway.until_hot(600)

    def answer():
        reply = gateway.openai.chat.completions.create(model=SMOLLM, messages=QUESTION, max_tokens=10, temperature=0)
        return reply.choices[0].message.content

    assert "Paris" in (first := answer())
    assert (
        len(gateway.openai.embeddings.create(model=MINILM, input="cat", encoding_format="float").data[0].embedding)
        == 384
    )
    contained = [argv for each, argv in lab.command_lines().items() if "APPTAINER_CONTAINER" in each.environ()]
    assert any(MINILM in argv for argv in contained)
    assert [replica["job_id"] for replica in gateway.replicas()] == slurm.jobs() * 2
    assert gateway.get(f"/v1/models/{SMOLLM}")["context_length"] == 8192

    [server] = [each for each, argv in lab.command_lines().items() if {"--uds", SMOLLM} <= {*argv} and "-I" not in argv]
    socket = server.cmdline()[server.cmdline().index("--uds") + 1]
    with httpx2.Client(transport=httpx2.HTTPTransport(uds=socket), base_url="http://localhost", timeout=60) as engine:
        gateway.http.patch(f"/admin/v1/models/{SMOLLM}", json={"min": 0, "idle": 1})
        gateway.until_replicas("asleep")
        assert engine.get("/is_sleeping").json() == {"is_sleeping": True}
        gateway.http.delete(f"/admin/v1/models/{SMOLLM}/overrides")
        assert (answer(), engine.get("/is_sleeping").json()) == (first, {"is_sleeping": False})
        require_errors_at_a_shutdown(gateway, server, engine)


def require_errors_at_a_shutdown(gateway, server, engine):
    """vLLM aborts its requests on SIGTERM, which Slurm sends to every process of a job that it preempts."""
    # With no time to wait for the next replica, a request that is tried again fails.
    headers = {"authorization": f"Bearer {gateway.key}", "prefer": "wait=0"}
    with (
        httpx2.Client(base_url=f"{gateway.url}/v1", headers=headers, timeout=120, trust_env=False) as http,
        ThreadPoolExecutor(8) as threads,
    ):
        replies = {
            (path, stream): threads.submit(
                http.post, path, json={"model": SMOLLM, "stream": stream, "temperature": 0, **body}
            )
            for path, body in REQUESTS.items()
            for stream in (False, True)
        }

        def all_run():
            lines = engine.get("/metrics").text.splitlines()
            return any(line.startswith("vllm:num_requests_running") and line.endswith(" 8.0") for line in lines)

        eventually(all_run)
        [core] = [child for child in server.children() if "EngineCor" in child.name()]
        core.terminate()
        texts = {case: reply.result().text for case, reply in replies.items()}
    ends = {case: data_of(text)[-1] if "data: " in text else json.loads(text) for case, text in texts.items()}
    assert [case for case, end in ends.items() if end == "[DONE]" or not end.get("error")] == []
