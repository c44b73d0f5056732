"""inspect-ai and lm-eval on tiny tasks, through the gateway and on real vLLM directly: their scores and outputs.

The arguments are two virtual environments: one with `inspect-ai openai anthropic`, and one with `lm-eval[api]`.
"""

import json
import select
import socket
import socketserver
import subprocess
import sys
import tempfile
import threading
from contextlib import suppress
from pathlib import Path

from tests.support.granite import OwnSocket, granite
from tests.support.lab import Lab, json_lines

CAPITALS = {"France": "Paris", "Japan": "Tokyo", "Australia": "Canberra", "Bhutan": "Thimphu"}
INSPECT_TASK = f"""
from inspect_ai import Task, task
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes

@task
def capitals():
    samples = [Sample(f"What is the capital of {{land}}?", target=city) for land, city in {CAPITALS}.items()]
    return Task(samples, scorer=includes())
"""
ANTHROPIC = 'anthropic/granite -M extra_body={"temperature":0}'  # this provider drops --temperature
# vLLM lacks batches, and background unless it stores responses. Those are compared with the mode before the comma.
INSPECT_MODES = {
    "chat": "openai/granite -M responses_api=false",
    "chat streamed": "openai/granite -M responses_api=false -M streaming=true",
    "chat, batch": "openai/granite -M responses_api=false --batch 4",
    "responses": "openai/granite -M responses_api=true",
    "responses streamed": "openai/granite -M responses_api=true -M streaming=true",
    "responses, background": "openai/granite -M responses_api=true -M background=true",
    "responses, batch": "openai/granite -M responses_api=true --batch 4",
    "openai-api": "openai-api/hotpool/granite",
    "openai-api streamed": "openai-api/hotpool/granite -M stream=true",
    "openai-api responses": "openai-api/hotpool/granite -M responses_api=true",
    "anthropic": f"{ANTHROPIC} -M streaming=false",
    "anthropic streamed": f"{ANTHROPIC} -M streaming=true",
    "anthropic, batch": f"{ANTHROPIC} --batch 4",
}
LM_TASKS = {
    "choose": {"output_type": "multiple_choice", "doc_to_choice": list(CAPITALS.values()), "doc_to_target": "place"},
    "write": {
        "output_type": "generate_until",
        "doc_to_target": " {{city}}",
        "generation_kwargs": {"until": [".", ",", "\n"], "max_gen_toks": 16, "temperature": 0},
    },
}


def forwarded(path):
    """The URL of a port on loopback that leads to this Unix socket."""

    class Forward(socketserver.BaseRequestHandler):
        def handle(self):
            with socket.socket(socket.AF_UNIX) as engine, suppress(OSError):
                engine.connect(path)
                other = {engine: self.request, self.request: engine}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Forward)
    server.daemon_threads = True
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return f"http://127.0.0.1:{server.server_address[1]}"


def run(folder, argv, url, key):
    env = {f"{name}_API_KEY": key for name in ("OPENAI", "HOTPOOL", "ANTHROPIC")}
    env |= {"OPENAI_BASE_URL": f"{url}/v1", "HOTPOOL_BASE_URL": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
    env |= {"HOME": str(folder), "HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}
    done = subprocess.run(argv, cwd=folder, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, (done.stdout + done.stderr)[-3000:]


def inspect(program, mode, url, key):
    with tempfile.TemporaryDirectory() as name:
        (folder := Path(name)).joinpath("task.py").write_text(INSPECT_TASK)
        options = "--max-tokens 16 --temperature 0 --max-retries 0 --log-format json --display none"
        run(folder, [program, *f"eval task.py {options} --model {INSPECT_MODES[mode]}".split()], url, key)
        log = json.loads(next(folder.glob("logs/*capitals*.json")).read_text())
    assert log["status"] == "success", log.get("error")
    outputs = [sample["output"]["completion"] for sample in log["samples"]]
    return log["results"]["scores"][0]["metrics"]["accuracy"]["value"], outputs


def lm_eval(program, base, key):
    with tempfile.TemporaryDirectory() as name:
        rows = [{"land": land, "city": city, "place": n} for n, (land, city) in enumerate(CAPITALS.items())]
        (folder := Path(name)).joinpath("rows.json").write_text(json.dumps(rows))
        data = {"dataset_path": "json", "dataset_kwargs": {"data_files": "rows.json"}, "test_split": "train"}
        for task, fields in LM_TASKS.items():
            about = {"task": task, "doc_to_text": "The capital of {{land}} is"}
            (folder / f"{task}.yaml").write_text(json.dumps(about | data | fields))
        model = f"model=granite,base_url={base}/v1/completions,tokenizer_backend=remote,auth_token={key}"
        options = f"--include_path . --tasks {','.join(LM_TASKS)} --log_samples --output_path out"
        run(folder, [program, *f"--model local-completions --model_args {model} {options}".split()], base, key)
        results = json.loads(next(folder.glob("out/*/results_*.json")).read_text())["results"]
        samples = [row for path in sorted(folder.glob("out/*/samples_*")) for row in json_lines(path)]
    # A cached prefix changes a log-likelihood's last digits.
    outputs = [
        [each if isinstance(each, str) else round(float(each[0]), 2) for each in row["filtered_resps"]]
        for row in samples
    ]
    return (results["choose"]["acc,none"], results["write"]["exact_match,none"]), outputs


def agree(name, through, direct):
    outputs = "the same outputs" if through[1] == direct[1] else f"other outputs: {through[1]} and {direct[1]}"
    print(f"{name}: {through[0]} through the gateway, {direct[0]} directly, {outputs}.", flush=True)
    return through == direct


if __name__ == "__main__":
    inspect_ai, harness = Path(sys.argv[1], "bin/inspect").absolute(), Path(sys.argv[2], "bin/lm_eval").absolute()
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        gateway = lab.serve(hot=False, models={"granite": granite()})
        gateway.until_hot(600)
        engine = forwarded(OwnSocket(gateway, "granite").path)
        direct = {mode: inspect(inspect_ai, mode, engine, "none") for mode in INSPECT_MODES if "," not in mode}
        same = [
            agree(
                f"inspect-ai, {mode}", inspect(inspect_ai, mode, gateway.url, gateway.key), direct[mode.split(",")[0]]
            )
            for mode in INSPECT_MODES
        ]
        scored = lm_eval(harness, engine, "none")
        for path in ("", "/models/granite"):
            same.append(agree(f"lm-eval at {path}/v1", lm_eval(harness, gateway.url + path, gateway.key), scored))
    sys.exit(not all(same))
