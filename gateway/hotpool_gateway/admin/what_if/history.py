"""A deployment's last days, as the simulator takes them. `hotpool simulate --usage` reads them here too."""

import sys
import time
from dataclasses import replace

import sqlalchemy as sa

from hotpool_core.calendar import DAY, HOUR
from hotpool_core.errors import HotpoolError
from hotpool_core.settings import Settings
from hotpool_gateway.accounting.usage.tables import BATCH_ROUTE, requests
from hotpool_gateway.control.jobs import JobRecords
from hotpool_gateway.control.overrides import OverrideStore
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.simulation.changes import Change
from hotpool_scheduler.simulation.scenario import Scenario, started_by_hotpool
from hotpool_scheduler.simulation.trace import Arrival
from hotpool_scheduler.timings import Timings

# Those that were refused for who sent them, or how, were no load.
_REFUSED = (400, 403, 413, 429)


async def own_history(
    database: Database, settings: Settings, days: float, most: int = sys.maxsize
) -> tuple[Scenario, list[Arrival]]:
    """With the admins' overrides, and the queue waits, load times and wake times that it has seen."""
    overridden, timings = await OverrideStore(database).read(), Timings()
    scenario = Scenario(Change(overridden.overrides, overridden.sizes).made_to(started_by_hotpool(settings)))
    models = scenario.settings.models
    bases = {name: base for name, base in ({name: name for name in models} | settings.bases).items() if base in models}
    query = sa.select(*requests.c["time", "model", "duration", "waited"]).where(
        requests.c.time >= (time.time() - days * DAY) // HOUR * HOUR,  # so that asking again replays the same load
        requests.c.model.in_(bases),
        requests.c.status.not_in(_REFUSED),
        requests.c.route != BATCH_ROUTE,
    )
    arrivals: list[Arrival] = []
    async with database.snapshot() as connection:
        async for rows in (await connection.stream(query)).partitions(10_000):
            arrivals += [Arrival(end - took, bases[model], max(0, took - waited)) for end, model, took, waited in rows]
            if len(arrivals) > most:
                raise HotpoolError(f"That is over {most:,} requests. Choose fewer days, or use `hotpool simulate`.")
    if not arrivals:
        raise HotpoolError(f"No request for these models is on record in the last {days:g} days.")
    timings.observe_all(*await JobRecords(database).with_replicas(ended_since=0))
    waits = {name: seen.typical for name in settings.clusters if (seen := timings.queue_wait(name))}
    loads = {name: seen.typical for name in models if (seen := timings.load_time(name, ""))}
    wakes = {name: seen.typical for name in models if (seen := timings.wake_time(name))}
    return replace(scenario, queue_waits=waits, load_times=loads, wake_times=wakes), sorted(arrivals)
