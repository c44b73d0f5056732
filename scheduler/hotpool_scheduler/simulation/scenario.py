"""What the simulated clusters are like."""

import random
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings

_CLUSTERS = {  # the median queue wait, the walltime and `max_gpus`
    "campus": (180, "8h", 32),
    "regional": (600, "12h", 48),
    "national": (1800, "24h", 96),
}
_GPUS = (4, 8, 1, 2, 4, 1, 2, 8, 1, 4)
_QUEUE_SPREAD, _ESTIMATE_SPREAD = 0.8, 0.4  # of the logarithm

USUAL_SEED = 1
ASSUMED_LOAD_TIME = 600, 900
EXAMPLE_MODELS = [f"model-{number:02}" for number in range(1, 21)]


@dataclass(frozen=True)
class Scenario:
    """Times are medians, in seconds."""

    settings: Settings
    queue_waits: Mapping[str, float] = field(default_factory=dict)  # by cluster
    load_times: Mapping[str, float] = field(default_factory=dict)  # by model
    wake_times: Mapping[str, float] = field(default_factory=dict)  # by model

    def usual_queue_wait(self, cluster: str) -> float:
        return self.queue_waits.get(cluster, 0 if self.settings.clusters[cluster].scheduler == "local" else 600)

    def draw_queue_wait(self, cluster: str, draw: random.Random) -> tuple[float, float]:
        """The true wait, and the workload manager's estimate of it."""
        wait = self.usual_queue_wait(cluster) * draw.lognormvariate(0, _QUEUE_SPREAD)
        return wait, wait * draw.lognormvariate(0, _ESTIMATE_SPREAD)

    def draw_load_time(self, model: str, draw: random.Random) -> float:
        usual = self.load_times.get(model, random.Random(model).uniform(*ASSUMED_LOAD_TIME))
        return usual * draw.uniform(0.9, 1.1)

    def draw_wake_time(self, model: str, draw: random.Random) -> float:
        """Going to sleep takes as long, since the same weights move the other way."""
        return self.wake_times.get(model, 10) * draw.uniform(0.9, 1.1)


def started_by_hotpool(settings: Settings) -> Settings:
    if not (models := {name: model for name, model in settings.models.items() if settings.placements(name)}):
        raise HotpoolError("These settings have no model that Hotpool starts, so there is nothing to simulate.")
    return settings.model_copy(update={"models": models})


def example(models: Sequence[str] = EXAMPLE_MODELS) -> Scenario:
    """Three clusters, on each of which every model may run."""
    clusters = {
        name: {"scheduler": "slurm", "walltime": walltime, "max_gpus": gpus}
        for name, (_, walltime, gpus) in _CLUSTERS.items()
    }
    entries = {
        name: {
            "clusters": {cluster: {"gpus": _GPUS[index % len(_GPUS)]} for cluster in clusters},
            "replicas": {"min": 0, "max": 8, "concurrency": 16},
        }
        for index, name in enumerate(models)
    }
    settings = Settings.model_validate({"clusters": clusters, "models": entries})
    return Scenario(settings, {name: wait for name, (wait, _, _) in _CLUSTERS.items()})
