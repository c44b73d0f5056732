"""What each route and console page costs at a large site, and at a tenth of it. It needs root, for Slurm."""

import argparse
import asyncio
import statistics
import tempfile
import time
from pathlib import Path

import aiohttp
import uvloop

from benchmarks.large_site import Size, fill
from hotpool_core.calendar import DAY, day_of
from tests.support.browser import ADMIN_PAGES, USER_PAGES
from tests.support.lab import Lab
from tests.support.slurm import slurm_cluster
from tests.support.waiting import eventually

ROUTES = [
    *(f"/v1/{name}" for name in ("models", "models/model1", "usage", "keys", "batches", "files")),
    *(f"/admin/v1/{name}" for name in ("models", "clusters", "gateways", "batches", "decisions", "audit", "keys")),
    *(f"/admin/v1/{name}?ended_within=1e8" for name in ("replicas", "jobs")),
    "/admin/v1/history?model=model1&seconds=604800",
    "/metrics",
    *(f"/console/{page}" for page in (*USER_PAGES, *ADMIN_PAGES)),
    *(f"/console/admin/{page}" for page in ("models/model1", "clusters/cluster1", "usage?by=model", "keys?q=user1")),
]
REPORTS = [
    "",
    *(f"?by={by}" for by in ("person", "group", "model", "cluster", "day", "hour", "person,model", "group,model")),
    *(f"?by=day&{which}" for which in ("person=user7", "model=model1", "group=group1", "cluster=cluster1")),
    f"?by=person&since={day_of(time.time()) - 6.5 * DAY}",
    "?by=day,group&format=csv",
    "/gpu-hours",
    "/requests",
    "/requests?person=user7",
]


def serve(lab, slurm, size):
    """All clusters are one Slurm, where the two jobs that each model wants stay queued."""
    cluster = slurm.settings(lab, directives=["--begin=now+1day"], poll_interval="30s")
    clusters = {f"cluster{n}": cluster | {"folder": lab.folder / f"cluster{n}"} for n in range(size.clusters)}
    models = {f"model{number}": {"replicas": {"min": 2, "max": 2}} for number in range(size.models)}
    gateway = lab.gateway(clusters=clusters, models=models, limits={"tokens_per_month": 10**9})
    fill(gateway.config, size)
    gateway.start()
    for model in models:  # so that each has its series in the metrics
        gateway.chat(model, {"prefer": "wait=0"})
    eventually(lambda: sum(bool(job["job_id"]) for job in gateway.jobs("queued")) >= 2 * size.models, 600)
    return gateway


async def timed(session, path):
    """Milliseconds: for its reply, and the longest that another request waited meanwhile."""

    async def get(path):
        began = time.perf_counter()
        async with session.get(path, allow_redirects=False) as reply:
            body = await reply.read()
            assert reply.status == 200 or b"too_many_rows" in body, (path, reply.status, body[:300])
        return (time.perf_counter() - began) * 1000, reply.status

    asked, waits = asyncio.create_task(get(path)), []
    while not asked.done():
        waits.append((await get("/health"))[0])
        await asyncio.wait([asked], timeout=0.005)
    return *asked.result(), max(waits)


async def measure(gateway, paths, runs):
    options = {"headers": {"authorization": f"Bearer {gateway.key}"}, "cookie_jar": aiohttp.CookieJar(unsafe=True)}
    async with aiohttp.ClientSession(gateway.url, **options) as session:
        (await session.post("/console/sign-in", json={"key": gateway.key})).raise_for_status()
        samples = {path: [await timed(session, path) for _ in range(runs)] for path in paths}
    return {path: list(map(statistics.median, zip(*each, strict=True))) for path, each in samples.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--habits", type=int, default=Size.habits, help="how many models each person uses")
    options, paths, results = parser.parse_args(), [*ROUTES, *(f"/admin/v1/usage{query}" for query in REPORTS)], []
    for size in (Size(habits=options.habits).part(10), Size(habits=options.habits)):
        with tempfile.TemporaryDirectory() as folder, Lab(Path(folder)) as lab, slurm_cluster(lab) as slurm:
            gateway = serve(lab, slurm, size)
            results.append(uvloop.run(measure(gateway, paths, options.runs)))
            gateway.stop(9)
    print("| Route | A tenth, ms | Whole, ms | Times | Longest wait of another request, ms |\n|---|--:|--:|--:|--:|")
    for path in paths:
        (small, _, _), (large, status, waited) = (result[path] for result in results)
        name = path if status == 200 else f"{path} (too many rows)"
        print(f"| {name} | {small:,.0f} | {large:,.0f} | {large / small:.1f} | {waited:,.0f} |")


if __name__ == "__main__":
    main()
