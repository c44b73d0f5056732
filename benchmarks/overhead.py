"""What the gateway costs, beside vllm-router and LiteLLM, and how it scales. Name parts to run only those."""

import argparse
import statistics
import subprocess
import tempfile
from collections import defaultdict
from contextlib import ExitStack
from functools import partial
from pathlib import Path

import uvloop

from benchmarks import capacity, load, targets
from benchmarks.bar_chart import bars
from benchmarks.load import spread
from tests.support.lab import Lab
from tests.support.servers import Redis, postgres


async def measure(everyone, engine, runs):
    """The targets take turns in each run. Returns the samples by measure, target and process."""
    samples = defaultdict(list)
    for target in everyone:
        await load.small_requests(target, count=1280)
    for _ in range(runs):
        for name, workload in (("1 KB request", load.small_requests), ("200 KB request", load.agent_requests)):
            for target in everyone:
                for role, cost in (await load.cpu_per_unit(target, workload)).items():
                    samples[name, target.name, role].append(cost)
        for target in (engine, *everyone):
            times = await load.requests(target, target.body(1024), 40 if target.slow else 400, clients=1)
            samples["latency", target.name, ""].append(statistics.median(times) * 1e6)
            if not target.slow:
                gaps = []
                for role, cost in (await load.cpu_per_unit(target, partial(load.streams, gaps=gaps))).items():
                    samples["streamed chunk", target.name, role].append(cost)
                samples["median gap", target.name, ""].append(statistics.median(gaps) * 1e6)
                samples["p99 gap", target.name, ""].append(statistics.quantiles(gaps, n=100)[-1] * 1e6)
    return samples


def report(samples):
    def each(combine, *keys):
        return [combine(*values) for values in zip(*(samples[key] for key in keys), strict=True)]

    for work, target, role in list(samples):
        if role == "node agent":
            samples[work, target, "both"] = each(float.__add__, (work, target, "gateway"), (work, target, role))
    print("| Work | Through | Process | CPU µs | Times vllm-router |\n|---|---|---|--:|--:|")
    for key in sorted(key for key in samples if key[2]):
        ratios = each(float.__truediv__, key, (key[0], "vllm-router", "gateway"))
        print("", *key, f"{statistics.median(samples[key]):,.0f}", spread(ratios), "", sep=" | ")
    print("\n| Measure | Through | Added to calling the engine, µs |\n|---|---|--:|")
    for measure, target, _ in sorted(key for key in samples if not key[2] and key[1] != "engine"):
        samples["added " + measure, target, ""] = added = each(
            float.__sub__, (measure, target, ""), (measure, "engine", "")
        )
        print("", measure, target, spread(added, 0), "", sep=" | ")
    for name, role in (("1 KB request", "gateway"), ("added latency", "")):
        ratios = each(float.__truediv__, (name, "LiteLLM", role), (name, "Hotpool, link", role))
        print(f"LiteLLM's {name} is {spread(ratios, 0)} times Hotpool's.")


def cost(lab, options):
    with ExitStack() as stack:
        engine, linked = lab.engine("--journal", ""), {"linked": lab.model(*targets.AS_VLLM)}
        simple = lab.serve(
            limits=targets.LIMITS, clusters=targets.POOL, models=linked | {"scripted": {"urls": [engine.url]}}
        )
        servers = {"database": stack.enter_context(postgres(lab)).url, "redis": Redis(lab).url}
        shared = lab.serve(limits=targets.LIMITS, clusters=targets.POOL, data_dir="shared", models=linked, **servers)
        everyone = [
            targets.router(lab, engine),
            link := targets.hotpool("Hotpool, link", simple, "linked"),
            targets.hotpool("Hotpool, link, PostgreSQL and Redis", shared, "linked"),
            targets.hotpool("Hotpool, direct", simple, "scripted"),
            targets.litellm(lab, engine),
        ]
        itself = load.Target("engine", engine.url.removesuffix("/v1"), "none", "scripted", {})
        report(samples := uvloop.run(measure(everyone, itself, options.runs)))
        pauses = [uvloop.run(load.longest_pause_beside(link, 30_000_000)) * 1000 for _ in range(options.runs)]
        print(f"Longest pause in a stream beside a 30 MB request on its link: {spread(pauses, 0)} ms.")
    if options.chart:
        costs = {target.name: statistics.median(samples["1 KB request", target.name, "gateway"]) for target in everyone}
        options.chart.write_text(bars("The gateway's CPU time for a 1 KB request, in µs (logarithmic)", costs))


class OtherCheckout(Lab):
    def __init__(self, folder, checkout):
        super().__init__(folder)
        self._python = checkout.absolute() / ".venv" / "bin" / "python"

    def start_hotpool(self, *args, log, env=None):
        return self.spawn(self._python, "-m", "hotpool", *args, log=log, env=env)

    def gateway(self, **settings):
        """It makes its own key, since this checkout may give the database a newer schema."""
        gateway = super().gateway(key="none yet", **settings)
        command = [self._python, "-m", "hotpool", "keys", "create", "admin", "--admin", "-c", gateway.config]
        gateway.key = subprocess.check_output(command, text=True, cwd=self.folder).strip()
        gateway.http = gateway.http_as(gateway.key)
        return gateway


def beside(lab, options):
    """This checkout's costs as shares of another's, whose `.venv` must be installed."""
    with ExitStack() as stack:
        (folder := lab.folder / "other").mkdir()
        engine, pairs = lab.engine("--journal", ""), []
        other = stack.enter_context(OtherCheckout(folder, options.beside))
        for each, name in ((lab, "Hotpool"), (other, "Hotpool, other")):
            models = {"linked": each.model(*targets.AS_VLLM), "scripted": {"urls": [engine.url]}}
            gateway = each.serve(limits=targets.LIMITS, clusters=targets.POOL, models=models)
            pairs.append([targets.hotpool(f"{name}, {model}", gateway, model) for model in models])
        itself = load.Target("engine", engine.url.removesuffix("/v1"), "none", "scripted", {})
        ways = list(zip(*pairs, strict=True))
        samples = uvloop.run(measure([target for way in ways for target in way], itself, options.runs))
    print("| Measure | Path | Process | This, µs | The other, µs | Ratio |\n|---|---|---|--:|--:|--:|")
    for (ours, theirs), path in zip(ways, ("link", "direct"), strict=True):
        for work, _, role in [key for key in samples if key[1] == ours.name]:
            both = samples[work, ours.name, role], samples[work, theirs.name, role]
            medians = (f"{statistics.median(values):,.1f}" for values in both)
            print("", work, path, role, *medians, spread(list(map(float.__truediv__, *both))), "", sep=" | ")


PARTS = {"cost": cost, **capacity.PARTS}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=", ".join(PARTS))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--chart", type=Path, help="an SVG file to write")
    parser.add_argument("--beside", type=Path, help="another checkout: compare the costs with its own instead")
    options = parser.parse_args()
    for part in [beside] if options.beside else [PARTS[name] for name in options.parts or PARTS]:
        with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab:
            part(lab, options)


if __name__ == "__main__":
    main()
