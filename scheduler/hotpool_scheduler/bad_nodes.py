"""Which of a cluster's nodes its jobs leave out, and for how long. Pure."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from hotpool_core.replicas import State
from hotpool_scheduler.records import JobRecord, ReplicaRecord

_FIRST_ABSENCE, _LONGEST_ABSENCE = 900, 4 * 3600
_DEATHS = 3
# The workload manager's verdict may have been put before it.
_ENGINE_FAULT = re.compile(r"((Slurm|PBS) says [^\n]*\s)*The engine ")


@dataclass(frozen=True)
class BadNode:
    name: str
    reason: str
    until: float


def bad_nodes(jobs: Iterable[JobRecord], replicas: Sequence[ReplicaRecord], now: float) -> list[BadNode]:
    """From one cluster's records. The time doubles with each fault."""
    faults: dict[str, list[tuple[float, str]]] = defaultdict(list)
    for job in jobs:
        if job.node_fault and job.node and job.ended_at:
            faults[job.node].append((job.ended_at, job.node_fault))
    for node, at, count in _deaths(replicas):
        faults[node].append((at, f"{count} engines have died on it that run on other nodes"))
    found = []
    for node, own in sorted(faults.items()):
        at, reason = max(own)
        if (until := at + min(_FIRST_ABSENCE * 2 ** (len(own) - 1), _LONGEST_ABSENCE)) > now:
            found.append(BadNode(node, reason, until))
    return found


def _deaths(replicas: Sequence[ReplicaRecord]) -> Iterator[tuple[str, float, int]]:
    """Each death from a node's third on. Only those count whose settings work on a node where they never failed."""
    died = [r for r in replicas if r.state is State.FAILED and r.job.node and _ENGINE_FAULT.match(r.message)]
    works_on: dict[tuple[str, str], set[str]] = defaultdict(set)
    for replica in replicas if died else ():
        if replica.ready_at and replica.job.node:
            works_on[replica.model, replica.version].add(replica.job.node)
    for replica in died:
        works_on[replica.model, replica.version].discard(replica.job.node)
    counts: dict[str, int] = defaultdict(int)
    for replica in sorted(died, key=lambda replica: replica.ended_at or 0):
        if works_on[replica.model, replica.version]:
            counts[node := replica.job.node] += 1
            if counts[node] >= _DEATHS:
                yield node, replica.ended_at or 0, counts[node]
