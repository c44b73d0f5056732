"""The scaling policy on simulated clusters, beside two baselines; and the time that one large step takes."""

import argparse
import random
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.fleet import Demand, Snapshot
from hotpool_scheduler.load_history import SLOT, LoadHistory, Slot
from hotpool_scheduler.policy import Policy
from hotpool_scheduler.replica_record import ReplicaRecord
from hotpool_scheduler.simulation.comparison import compare
from hotpool_scheduler.simulation.scenario import EXAMPLE_MODELS, example
from hotpool_scheduler.simulation.trace import MONDAY, WEEK, drawn
from hotpool_scheduler.timings import Timings

WEEKS = {"first": (MONDAY - WEEK, MONDAY), "second": (MONDAY, MONDAY + WEEK)}


def two_weeks(seed):
    return compare(example(), drawn(EXAMPLE_MODELS, seed, weeks_before=1), list(WEEKS.values()), seed)


def report(runs):
    print("| Week | Strategy | Requests | Waited over 30 s | Against on demand | GPU-hours | Against on demand |")
    print("|---|---|--:|--:|--:|--:|--:|")
    for index, week in enumerate(WEEKS):
        for results in zip(*(run[index] for run in runs), strict=True):
            cells = [week, results[0].strategy, f"{statistics.fmean(r.requests for r in results):,.0f}"]
            for figure in ("waited_over_30s", "gpu_hours"):
                values = [getattr(result, figure) for result in results]
                base = [getattr(run[index][1], figure) for run in runs]
                ratios = [ours / theirs for ours, theirs in zip(values, base, strict=True)]
                cells += [
                    f"{statistics.fmean(values):,.0f}",
                    f"{sum(values) / sum(base):.2f} ({min(ratios):.2f} to {max(ratios):.2f})",
                ]
            print(f"| {' | '.join(cells)} |")


def step_times():
    """200 models that may each run on all of 50 clusters, with 400 replicas and two weeks of history."""
    draw, now = random.Random(0), MONDAY
    clusters = {f"c{n}": {"scheduler": "slurm", "walltime": "12h", "gpus": 4, "max_gpus": 64} for n in range(50)}
    models = {f"m{n}": {"replicas": {"min": 0, "max": 8, "concurrency": 16}} for n in range(200)}
    settings, timings = Settings.model_validate({"clusters": clusters, "models": models}), Timings()
    replicas, history = [], {name: LoadHistory() for name in models}
    for name in models:
        for number in range(int(now - 2 * WEEK) // SLOT, int(now) // SLOT):
            history[name].restore(number, Slot(20, 15 * SLOT), now)
        for cluster in draw.sample(list(clusters), 2):
            began = now - draw.uniform(1000, 40_000)
            times = {"created_at": began - 300, "started_at": began, "ready_at": began + 700, "ends_at": began + 43_200}
            fields = {"version": settings.blueprint(name, cluster).version, "gpus": 4, "state": State.READY}
            replicas.append(ReplicaRecord(id=f"r{len(replicas)}", model=name, cluster=cluster, **fields, **times))
            timings.observe(replicas[-1])

    def milliseconds(growing):
        demand = {name: Demand(30 if n < growing else 20, 0, now) for n, name in enumerate(models)}
        policy, snapshot, times = Policy(settings), Snapshot(replicas, demand, history=history, timings=timings), []
        for step in range(21):
            started = time.perf_counter()
            policy.decide(snapshot, now + step * SLOT / 10)
            times.append((time.perf_counter() - started) * 1000)
        return f"median {statistics.median(times):.0f} ms, slowest {max(times):.0f} ms"

    for growing in (10, 200):
        print(f"A step for 200 models on 50 clusters, of which {growing} start a replica: {milliseconds(growing)}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="*", default=[1, 2, 3, 4, 5])
    if seeds := parser.parse_args().seeds:
        with ProcessPoolExecutor() as processes:
            report(list(processes.map(two_weeks, seeds)))
    step_times()


if __name__ == "__main__":
    main()
