"""Whatever the settings and the load, in the simulator: the promises of a pool hold after every step."""

import random
from collections import Counter

import pytest

from hotpool_core.gpus import FULL, GpuQueue
from hotpool_core.settings import Settings
from hotpool_scheduler.policy import Policy
from hotpool_scheduler.simulation.scenario import Scenario
from hotpool_scheduler.simulation.trace import MONDAY, Arrival
from hotpool_scheduler.simulation.world import World

HOURS = 3


def random_site(draw):
    clusters, sizes = {}, {}
    for name in "xy"[: draw.randint(1, 2)]:
        size, jobs = draw.choice([2, 4, 6, 8]), draw.randint(1, 3)
        pool = {"gpus": size, "memory": f"{draw.randint(1, 300)}GB", "min_jobs": draw.randint(0, 1)}
        caps = draw.choice([{"max_jobs": jobs}, {"max_gpus": size * jobs + 1}, {"pool": pool | {"max_jobs": jobs}}])
        clusters[name], sizes[name] = (
            {"scheduler": "slurm", "walltime": draw.choice(["1h", "8h"]), "pool": pool} | caps,
            size,
        )
    models = {}
    for number in range(draw.randint(3, 8)):
        places = {
            name: {"gpus": min(sizes[name], draw.choice([0.25, 0.5, 1, 1, 2, 3, 4, 8]))}
            for name in draw.sample(list(clusters), draw.randint(1, len(clusters)))
        }
        replicas = {"min": 0, "max": draw.randint(1, 3), "concurrency": 8, "idle": draw.choice(["2m", "30m"])}
        own = {"sleep": draw.random() < 0.8, "weights_size": f"{draw.randint(10, 100)}GB"}
        models[f"m{number}"] = {"clusters": places, "replicas": replicas, **own}
    settings = Settings.model_validate({"clusters": clusters, "models": models, "max_wait": "1h"})
    return Scenario(settings, dict.fromkeys(clusters, 120), dict.fromkeys(models, 60))


def random_load(draw, models):
    arrivals = []
    for model in models:
        for _ in range(draw.randint(1, 4)):
            start, length = draw.uniform(0, HOURS * 3600), draw.uniform(60, 1800)
            for _ in range(draw.choice([1, 10, 100])):
                arrivals.append(Arrival(MONDAY + start + draw.uniform(0, length), model, draw.expovariate(1 / 15)))
    return sorted(arrivals)


def require_promises(world):
    settings = world.scenario.settings
    for job in world.jobs.live.values():
        records = [replica.record for replica in job.replicas.values()]
        wanted, held = [r for r in records if r.active], [r for r in records if job.gpus.holds(r.id)]
        for group in (wanted, held):
            shares = sum((Counter(dict.fromkeys(r.gpu_ids, min(1, r.gpus))) for r in group), Counter())
            assert all(share <= FULL and 0 <= gpu < job.record.gpus for gpu, share in shares.items()), records
        assert all(len(r.gpu_ids) == max(1, r.gpus) for r in records)
        asleep = sum(settings.models[r.model].weights_size for r in records if r.wanted_asleep and r.live)
        assert asleep <= settings.clusters[job.record.cluster].pool.memory
    for name, cluster in settings.clusters.items():
        own = [job for job in world.live_jobs if job.cluster == name]
        assert len(own) <= (cluster.max_jobs or 99)
        assert sum(job.gpus for job in own) <= (cluster.max_gpus or 999)
        assert len(own) <= 2 * (cluster.pool.max_jobs or 99)
    for name, model in settings.models.items():
        assert sum(r.active for r in world.live if r.model == name) <= model.replicas.max + 1


@pytest.mark.parametrize("seed", range(20))
def test_no_gpu_is_given_twice_no_cap_is_passed_and_nobody_starves(seed):
    draw = random.Random(seed)
    scenario = random_site(draw)
    policy, trace = Policy(scenario.settings), random_load(draw, scenario.settings.models)

    def strategy(world):
        world.jobs.carry_out(policy.decide(world.snapshot(), world.clock.now))
        require_promises(world)
        return []

    world = World(scenario, seed, MONDAY, strategy)
    world.run(trace, trace[-1].time + 3 * 3600)
    assert len(world.waits) == len(trace)
    assert max(wait for _, wait in world.waits) < 3600
    assert Counter(job.cluster for job in world.live_jobs if job.started_at and not job.replaces) <= Counter(
        {name: cluster.pool.min_jobs for name, cluster in scenario.settings.clusters.items()}
    )


def test_gpus_go_to_those_who_asked_first_and_only_once_they_are_free():
    queue = GpuQueue()
    asks = [("a", [0], 1), ("big", [0, 1], 1), ("b", [1], 0.5), ("c", [1], 0.5), ("apart", [2], 1)]
    assert [queue.ask(*ask) for ask in asks] == [["a"], [], [], [], ["apart"]]
    assert [queue.leave(name) for name in ("a", "big")] == [["big"], ["b", "c"]]
