"""The scaling policy on a centre's load, simulated beside two baselines; and the time that one large step takes."""

import argparse
import csv
import math
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import Demand, Snapshot
from hotpool_scheduler.load_history import SLOT, LoadHistory, Slot
from hotpool_scheduler.policy import Policy
from hotpool_scheduler.records import JobRecord, ReplicaRecord
from hotpool_scheduler.simulation.comparison import compare
from hotpool_scheduler.simulation.scenario import Scenario
from hotpool_scheduler.simulation.trace import MONDAY, WEEK, Arrival
from hotpool_scheduler.timings import Timings

GPUS = (1, 4, 1, 2, 8, 1, 1, 2, 4, 1)  # of each ten models, in the order of their names
PERIOD = 600


def arrivals(rates, seed):
    """Poisson in each ten minutes. An answer takes 12 s at the median."""
    draw, found = random.Random(seed), []
    with rates.open() as file:
        for row in csv.DictReader(file):
            at, rate = 0, float(row["requests"]) / PERIOD
            while rate and (at := at + draw.expovariate(rate)) < PERIOD:
                found.append(
                    Arrival(MONDAY + int(row["time"]) + at, row["model"], draw.lognormvariate(math.log(12), 0.6))
                )
    return sorted(found)


def centre(models, sleep):
    cluster = {"scheduler": "slurm", "walltime": "24h", "max_jobs": 8, "pool": {"gpus": 8, "memory": "960GB"}}
    entries = {
        name: {
            "clusters": {"c": {"gpus": (gpus := GPUS[index % len(GPUS)])}},
            "sleep": sleep,
            "weights_size": f"{40 * gpus}GB",
            "replicas": {"min": 0, "max": 4, "concurrency": 64},
        }
        for index, name in enumerate(sorted(models))
    }
    settings = Settings.model_validate({"clusters": {"c": cluster}, "models": entries})
    return Scenario(settings, {"c": 600}, dict.fromkeys(models, 300), dict.fromkeys(models, 10))


def simulate(rates, seed):
    """By strategy. The baselines cannot sleep, so they are the same in both runs."""
    trace, results = arrivals(rates, seed), {}
    for sleep in (True, False):
        began = time.process_time()
        scenario = centre({arrival.model for arrival in trace}, sleep)
        [[ours, *baselines]] = compare(scenario, trace, [(trace[0].time, trace[-1].time + 1)], seed)
        results["Hotpool" if sleep else "Hotpool, `sleep: false`"] = ours
        print(f"Seed {seed}, sleep {sleep}: {time.process_time() - began:.0f} s of CPU.", flush=True)
    return results | {result.strategy: result for result in baselines}


def report(runs):
    def cell(values, form):
        return f"{statistics.fmean(values):{form}} ({min(values):{form}} to {max(values):{form}})"

    print("| Strategy | Waited over 30 s | Gave up | GPU-hours |\n|---|--:|--:|--:|")
    for name in runs[0]:
        results = [run[name] for run in runs]
        shares = ([getattr(r, count) / r.requests for r in results] for count in ("waited_over_30s", "gave_up"))
        print(
            "",
            name,
            *(cell(each, ".2%") for each in shares),
            cell([r.gpu_hours for r in results], ",.0f"),
            "",
            sep=" | ",
        )


def large_fleet(pooled):
    """300 models that may each run on all of 20 clusters, with 600 replicas and two weeks of history."""
    draw, now = random.Random(0), MONDAY
    cluster = {"scheduler": "slurm", "walltime": "12h", "gpus": 1, "max_gpus": 40} | (
        {"pool": {"gpus": 8}} if pooled else {}
    )
    models = {f"m{n}": {"replicas": {"min": 0, "max": 8, "concurrency": 16}} for n in range(300)}
    settings = Settings.model_validate({"clusters": {f"c{n}": cluster for n in range(20)}, "models": models})
    jobs, replicas, history = {}, [], {name: LoadHistory() for name in models}
    for each in history.values():
        for number in range(int(now - 2 * WEEK) // SLOT, int(now) // SLOT):
            each.restore(number, Slot(20, 15 * SLOT), now)
    for number, model in enumerate([*models] * 2):
        key, began = number // 8 if pooled else number, now - draw.uniform(1000, 40_000)
        on, times = f"c{key % 20}", {"created_at": began - 300, "started_at": began, "ends_at": began + 43_200}
        own = {"gpus": 8, "pooled": True, "version": settings.clusters[on].pool_version} if pooled else {"gpus": 1}
        job = jobs.setdefault(key, JobRecord(id=f"j{key}", cluster=on, submitted_at=0, **times, **own))
        ready = dict.fromkeys(("ready_at", "awake_at"), job.started_at + 700) | {"loading_at": job.started_at}
        fields = {
            "version": settings.blueprint(model, on).version,
            "gpus": 1,
            "gpu_ids": (number % 8,),
            "sleeps": pooled,
        }
        replicas.append(
            ReplicaRecord(id=f"r{number}", model=model, job=job, state=State.READY, created_at=0, **fields, **ready)
        )
    (timings := Timings()).observe_all(jobs.values(), replicas)
    last_ready = {replica.model: replica for replica in replicas}
    return settings, partial(
        Snapshot, replicas, jobs=[*jobs.values()], last_ready=last_ready, history=history, timings=timings
    )


def step_times():
    for pooled in (True, False):
        settings, snapshot_with = large_fleet(pooled)
        for growing in (10, 300):
            demand = {name: Demand(30 if n < growing else 20, 0, MONDAY) for n, name in enumerate(settings.models)}
            policy, snapshot, times = Policy(settings), snapshot_with(demand), []
            for step in range(21):
                started = time.process_time()
                policy.decide(snapshot, MONDAY + step * SLOT / 10)
                times.append((time.process_time() - started) * 1000)
            print(
                f"A step for 300 models on 20 clusters {'with' if pooled else 'without'} pools, of which {growing} "
                f"want another replica: median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms."
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "rates", type=Path, nargs="?", help="a CSV file of `time`, `model` and `requests` in each 10 min"
    )
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()
    if options.rates:
        with ProcessPoolExecutor() as processes:
            report(list(processes.map(partial(simulate, options.rates), options.seeds)))
    step_times()


if __name__ == "__main__":
    main()
