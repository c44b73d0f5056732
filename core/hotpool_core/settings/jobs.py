"""Refuses the jobs that no cluster could run as they are written."""

from hotpool_core.settings.clusters import Cluster, JobOptions, Placement
from hotpool_core.settings.values import Misplaced

_ONLY_SLURM = {
    "qos": "PBS has no QOS. Use `queue`",
    "gpu_type": "on PBS each site has its own name for it. Put that in `select`",
}


def require_known_options(cluster: Cluster, options: JobOptions, *where: str | int) -> None:
    for key, on_pbs in _ONLY_SLURM.items():
        if getattr(options, key) and cluster.scheduler != "slurm":
            raise Misplaced(on_pbs if cluster.scheduler == "pbs" else "needs `scheduler: slurm`", *where, key)


def require_possible(cluster: Cluster, placement: Placement, index: int, *where: str | int) -> None:
    """`index` is its place in the model's list for this cluster."""
    require_known_options(cluster, placement, *where)
    job, pool = cluster.job(placement), cluster.pool if cluster.pools(placement) else None
    if job.nodes > 1 and cluster.scheduler not in ("slurm", "pbs"):
        raise Misplaced("several nodes need `scheduler: slurm` or `pbs`", *where)
    if cluster.max_gpus is not None and job.nodes * job.gpus > cluster.max_gpus:
        raise Misplaced(f"needs more GPUs than the cluster's `max_gpus`, {cluster.max_gpus}", *where)
    if not pool and 0 < job.gpus < 1:
        raise Misplaced("can share a GPU only in a `pool`, and with no job options of its own", *where)
    if pool and job.gpus > pool.gpus:
        raise Misplaced(f"needs {job.gpus:g} GPUs, and a job of this cluster's `pool` has {pool.gpus}", *where)
    if pool and index:
        raise Misplaced("only the first in a list can use the `pool`. Give this one a `queue` or a `qos`", *where)
