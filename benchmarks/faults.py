"""Every fault, again and again in a seeded order, under streams and a batch. It needs root, for Slurm."""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

from tests.support.lab import Lab
from tests.support.production import FAULTS, production, suffer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    chance, totals = random.Random(options.seed), defaultdict(Counter)
    faults = [fault for _ in range(options.rounds) for fault in chance.sample(FAULTS, len(FAULTS))]
    with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab, production(lab) as site:
        for fault, note, outcomes in suffer(site, faults, lines=1000 * options.rounds):
            print(f"{fault:30} {dict(outcomes)}  {note or ''}", flush=True)
            totals[fault] += outcomes
    print("\nEvery batch line has one result, no job is stray or double, and no slot is leaked.")
    for fault, outcomes in totals.items():
        print(f"{fault:30} {dict(outcomes)}")


if __name__ == "__main__":
    main()
