"""Short ways to ask the scaling policy."""

from hotpool_core.replicas import State
from hotpool_core.settings import parse
from hotpool_scheduler.decisions import Hold, Start, Stop
from hotpool_scheduler.fleet import Demand, Snapshot
from hotpool_scheduler.policy import Policy
from hotpool_scheduler.replica_record import ReplicaRecord
from hotpool_scheduler.timings import Timings

NOW = 100_000


def replica(state, cluster="a", **fields):
    defaults = {"id": f"{state}-{cluster}", "model": "m", "created_at": 0}
    return ReplicaRecord(cluster=cluster, state=State(state), **defaults | fields)


def seen(model="m", load=100, **queue_waits):
    """Timings, as if one job had run on each of these clusters."""
    timings = Timings()
    for cluster, wait in queue_waits.items():
        timings.observe(replica("stopped", cluster, model=model, started_at=wait, ready_at=wait + load))
    return timings


def decide(limits, *replicas, demand=None, clusters="{a: , b: }", others="", now=NOW, **snapshot):
    """`limits` and `demand` are those of the model `m`, unless `demand` is by model. `others` are more models."""
    settings = parse(f"clusters: {clusters}\nmodels: {{m: {{replicas: {limits}}}, {others}}}")
    demand = demand if isinstance(demand, dict) else {"m": demand or Demand()}
    return Policy(settings).decide(Snapshot(replicas, demand, **snapshot), now)


def plan(*args, **options):
    """The clusters of the starts, and the replicas to stop."""
    decisions = decide(*args, **options)
    starts = [decision.cluster for decision in decisions if isinstance(decision, Start)]
    return starts, [decision.replica.id for decision in decisions if isinstance(decision, Stop)]


def holds(*args, **options):
    return [decision.reason for decision in decide(*args, **options) if isinstance(decision, Hold)]
