"""CPU time per request and per streamed chunk: Hotpool beside vllm-router, against the same scripted engine."""

import argparse
import os
import statistics
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import httpx2
import psutil
import uvloop

from benchmarks import load
from hotpool_endpoints.engines.engine import free_port
from hotpool_endpoints.engines.install import Recipe
from tests.support.lab import Lab, listens
from tests.support.waiting import eventually

ROUTER = Recipe("vllm-router-0.1.17", "vllm-router", "vllm-router", lambda env: env.pip_install("vllm-router==0.1.17"))
WORKLOADS = {"1 KB request": load.small_requests, "streamed chunk": load.streams}


def start_router(lab, engine):
    port = free_port()
    router = lab.spawn(
        *(ROUTER.executable, "--host", "127.0.0.1", "--port", port, "--worker-urls", engine.url.removesuffix("/v1")),
        *("--prometheus-host", "127.0.0.1", "--prometheus-port", free_port(), "--policy", "round_robin"),
        log="router.log",
        env={"TOKIO_WORKER_THREADS": "1"},
    )
    url = f"http://127.0.0.1:{port}"
    eventually(lambda: listens(port) and httpx2.get(f"{url}/health", trust_env=False).status_code == 200)
    return load.Target("vllm-router", url, "none", "scripted", {"gateway": psutil.Process(router.pid)})


def start_hotpool(lab, engine):
    gateway = lab.serve(models={"linked": lab.model("--journal", ""), "scripted": {"urls": [engine.url]}})
    process = {"gateway": psutil.Process(gateway.process.pid)}
    node = {"node agent": psutil.Process(int(gateway.replicas(model="linked")[0]["job_id"]))}
    return [
        load.Target("Hotpool, link", gateway.url, gateway.key, "linked", process | node),
        load.Target("Hotpool, direct", gateway.url, gateway.key, "scripted", process),
    ]


def cpu_seconds(process):
    return sum(process.cpu_times()[:2])


async def measure(targets, runs):
    """Microseconds of CPU for each unit of work, by workload, target and process. The targets take turns."""
    samples = defaultdict(list)
    for target in targets:
        await load.small_requests(target, count=640)
    for _ in range(runs):
        for name, workload in WORKLOADS.items():
            for target in targets:
                before = {role: cpu_seconds(process) for role, process in target.processes.items()}
                units = await workload(target)
                for role, process in target.processes.items():
                    samples[name, target.name, role].append((cpu_seconds(process) - before[role]) / units * 1e6)
    return samples


def report(samples):
    print("| Work | Through | Process | CPU µs, median | Times vllm-router, median (range) |\n|---|---|---|--:|--:|")
    for (workload, target, role), values in samples.items():
        ratios = [
            ours / theirs for ours, theirs in zip(values, samples[workload, "vllm-router", "gateway"], strict=True)
        ]
        spread = f"{statistics.median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"
        print(f"| {workload} | {target} | {role} | {statistics.median(values):.0f} | {spread} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    runs = parser.parse_args().runs
    ROUTER.install(lambda line: None)
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
        engine = lab.engine("--journal", "")
        router, (link, direct) = start_router(lab, engine), start_hotpool(lab, engine)
        started = time.monotonic()
        report(uvloop.run(measure([router, link, direct], runs)))
        pause = statistics.median(uvloop.run(load.longest_pause_beside(link, 30_000_000)) for _ in range(runs))
        print(f"\nLongest pause in a stream beside a 30 MB request on its link: {pause * 1000:.0f} ms (median).")
        print(f"{runs} runs in {time.monotonic() - started:.0f} s on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
