"""Every fault, again and again in a seeded order, under streams and a batch; then many cut streams. It needs root."""

import argparse
import random
import statistics
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import contextmanager
from pathlib import Path

from tests.support.lab import Lab
from tests.support.production import CUTS, FAULTS, production, require_answers, suffer, traffic


@contextmanager
def deployment(**options):
    """For one round. To the scheduler, more would be a crash loop, for which it pauses for minutes."""
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab, production(lab, **options) as site:
        yield site


def every_fault(rounds, seed):
    chance, totals = random.Random(seed), defaultdict(Counter)
    for _ in range(rounds):
        with deployment() as site:
            for fault, note, outcomes in suffer(site, chance.sample(FAULTS, len(FAULTS)), lines=1000):
                print(f"{fault:30} {dict(outcomes)}  {note or ''}", flush=True)
                totals[fault] += outcomes
    print("\nEvery batch line has one result, no job is stray or double, and no slot is leaked.")
    for fault, outcomes in totals.items():
        print(f"{fault:30} {dict(outcomes)}")


def cut_streams(wanted):
    """200 clients, whose answers take 3 s, on two replicas of 128 slots. Whole rounds, until enough were cut."""
    totals, pauses = defaultdict(Counter), defaultdict(list)
    while sum(map(len, pauses.values())) < wanted:
        with deployment(slots=128) as site:
            for fault in CUTS:
                name, began = fault.__name__.replace("_", " "), time.time()
                with traffic(site.client, clients=200, delay=0.3) as outcomes:
                    fault(site)
                    site.until_whole()
                    require_answers(site.client)
                time.sleep(2)  # for the usage records
                rows = site.gateways[0].get("/admin/v1/usage/requests", limit=100_000)["data"]
                pauses[name] += [row["paused"] for row in rows if row["moves"] and row["time"] > began]
                totals[name] += outcomes
                print(f"{name:30} {dict(outcomes)}", flush=True)
            site.require_nothing_left_over()
    for name, outcomes in totals.items():
        pause = f"{statistics.median(pauses[name]):.2f} s at the median and {max(pauses[name]):.1f} s at most"
        print(f"{name:30} {dict(outcomes)}. {len(pauses[name])} streams were continued, after {pause}.")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3, help="of every fault")
    parser.add_argument("--cuts", type=int, default=1000, help="streams to cut after that")
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    if options.rounds:
        every_fault(options.rounds, options.seed)
    cut_streams(options.cuts)


if __name__ == "__main__":
    main()
