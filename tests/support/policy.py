"""Short ways to ask the scaling policy."""

import dataclasses

from hotpool_core.replicas import State
from hotpool_core.settings import parse
from hotpool_scheduler.decisions import Hold, Start, Stop
from hotpool_scheduler.fleet import Demand, Snapshot
from hotpool_scheduler.policy import Policy
from hotpool_scheduler.records import JobRecord, ReplicaRecord
from hotpool_scheduler.timings import Timings

NOW = 100_000


_OF_A_JOB = {field.name for field in dataclasses.fields(JobRecord)} - {
    field.name for field in dataclasses.fields(ReplicaRecord)
}


def replica(state, cluster="a", **fields):
    """In a job of its own, unless `job` is given. It takes that job's fields too."""
    fields = {"id": f"{state}-{cluster}", "model": "m", "created_at": 0, "awake_at": fields.get("ready_at")} | fields
    fields |= {"ended_at": fields.get("ended_at", 0)} if State(state).ended else {}
    of_its_job = {name: fields.pop(name) for name in _OF_A_JOB & fields.keys()}
    of_its_job |= {name: fields[name] for name in ("id", "created_at", "gpus", "ended_at") if name in fields}
    if state != "queued":
        of_its_job.setdefault("submitted_at", 0)
    return ReplicaRecord(state=State(state), **{"job": JobRecord(cluster=cluster, **of_its_job)} | fields)


def seen(model="m", load=100, **queue_waits):
    """Timings, as if one job had run on each of these clusters."""
    timings = Timings()
    for cluster, wait in queue_waits.items():
        ran = replica("stopped", cluster, model=model, started_at=wait, ready_at=wait + load)
        timings.observe_all([ran.job], [ran])
    return timings


def decide(limits, *replicas, demand=None, clusters="{a: , b: }", others="", now=NOW, **snapshot):
    """`limits` and `demand` are those of the model `m`, unless `demand` is by model. `others` are more models."""
    settings = parse(f"clusters: {clusters}\nmodels: {{m: {{replicas: {limits}}}, {others}}}")
    demand = demand if isinstance(demand, dict) else {"m": demand or Demand()}
    return Policy(settings).decide(Snapshot(replicas, demand, [each.job for each in replicas], **snapshot), now)


def plan(*args, **options):
    """The clusters of the starts, and the replicas to stop."""
    decisions = decide(*args, **options)
    starts = [decision.cluster for decision in decisions if isinstance(decision, Start)]
    return starts, [decision.replica.id for decision in decisions if isinstance(decision, Stop)]


def holds(*args, **options):
    return [decision.reason for decision in decide(*args, **options) if isinstance(decision, Hold)]
