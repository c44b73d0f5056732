"""How long each console page takes to load, with a million usage rows and 40 models on 5 clusters.

With `--pictures FOLDER` it also saves every page, of that deployment and of an empty one. It needs root, for Slurm.
"""

import argparse
import asyncio
import math
import random
import statistics
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from hotpool_core.calendar import HOUR, month_start
from hotpool_core.settings import load
from hotpool_gateway.accounting.usage.charging import Charging
from hotpool_gateway.accounting.usage.recorder import store_usage
from hotpool_gateway.accounting.usage.tables import UsageRecord, gpu_time
from hotpool_gateway.control.load import load as load_table
from hotpool_gateway.storage.database import Database
from hotpool_scheduler.load_history import SLOT
from tests.support.batches import CHAT, jsonl, request
from tests.support.browser import ADMIN_PAGES, USER_PAGES, chromium, sign_in, tab
from tests.support.lab import Lab
from tests.support.ports import free_port
from tests.support.slurm import slurm_cluster

FAMILIES = [f"example/{name}" for name in ("chat", "coder", "reasoner", "vision", "protein")]
MODELS = [f"{family}-{size}b" for size in (120, 70, 32, 27, 20, 14, 8, 4) for family in FAMILIES]
CLUSTERS = ["aspen", "birch", "cedar", "elm", "fir"]
HOT = 11
LOOKS = {
    "light": {"viewport": {"width": 1440, "height": 900}},
    "dark": {"viewport": {"width": 1440, "height": 900}, "color_scheme": "dark"},
    "phone": {"viewport": {"width": 390, "height": 844}},
}


def places(index):
    return [CLUSTERS[index % 4], CLUSTERS[(index + 1) % 5]]


def settings(lab, slurms):
    clusters = {
        name: slurm.settings(lab, walltime="8h", max_gpus=12) for name, slurm in zip(CLUSTERS, slurms, strict=False)
    }
    clusters |= {"cedar": {"max_gpus": 32}, "elm": {"max_gpus": 16}}
    clusters["fir"] = slurms[0].settings(lab, max_gpus=24, env={"SLURM_CONF": lab.folder / "gone.conf"})
    (lab.folder / "gone.conf").write_text(
        f"ClusterName=fir\nSlurmctldHost=localhost(127.0.0.1)\nSlurmctldPort={free_port()}\n"
    )
    models = {}
    for index, name in enumerate(MODELS):
        flags = ["--fail-start", "torch.OutOfMemoryError: CUDA out of memory."] if index == 3 else []
        flags += ["--healthy-when", lab.folder / "never"] if index == 6 else []
        on = places(index)[: 1 if index in (0, 1, 4, 8) else 2]
        replicas = {"min": (index < HOT) + (index == 2), "max": 4, "concurrency": 64, "predict": False}
        models[name] = lab.model(*flags, clusters={place: {"gpus": 4} for place in on}, replicas=replicas)
    return {"clusters": clusters, "models": models, "limits": {"tokens_per_month": 50_000, "concurrent": 128}}


async def fill(config, rows):
    """All in this month, and spread evenly over people and models, so that hardly two rows can be summed into one."""
    chance, now = random.Random(1), time.time()
    start, peaks = month_start(now), Counter()
    async with Database.open(load(config)) as database:
        for first in range(0, rows, 20_000):
            records = []
            for number in range(first, min(rows, first + 20_000)):
                person, index = chance.randrange(1000), chance.randrange(len(MODELS))
                moment = start + (now - start) * number / rows
                who = f"service:user{person}", f"user{person}", f"group{person % 12}"
                where = MODELS[index], chance.choice(places(index)), CHAT
                tokens, first_token = (chance.randrange(4000), chance.randrange(900)), chance.expovariate(3)
                times = first_token / 5, first_token + tokens[1] / 200, first_token
                records.append(UsageRecord(moment, f"req_{number}", *who, *where, None, 200, *tokens, False, *times))
                peaks[int(moment) // SLOT * SLOT, MODELS[index]] += 1
            async with database.write() as connection:
                await store_usage(database, connection, records)
        held = [
            {"hour": hour, "model": name, "cluster": places(index)[0], "gpu_seconds": 2 * HOUR}
            for hour in range(start, int(now) - HOUR, HOUR)
            for index, name in enumerate(MODELS)
        ]
        load_rows = [
            {"time": slot, "model": model, "peak": count + round(20 + 20 * math.sin(slot / 9000)), "busy": count}
            for (slot, model), count in peaks.items()
            if model == MODELS[2]
        ]
        async with database.write() as connection:
            await connection.execute(gpu_time.insert(), held)
            await connection.execute(load_table.insert(), load_rows)
        await Charging(database).settle()  # as a running gateway would have, night by night


def pages(gateway):
    found = [*USER_PAGES, *ADMIN_PAGES, f"admin/clusters/{gateway.get('/admin/v1/clusters')['data'][0]['name']}"]
    if replicas := gateway.replicas("ready", model=MODELS[2]):
        found += [f"admin/usage?by={by}" for by in ("group", "model", "cluster")] + ["admin/usage?period=year"]
        found += [f"admin/models/{MODELS[2]}{query}" for query in ("", "?range=7d")]
        found += [f"admin/replicas/{replicas[0]['id']}"]
    return found


def take_pictures(browser, gateway, folder):
    for look, options in LOOKS.items():
        with tab(browser, gateway.url, **options) as page:
            sign_in(page, gateway.key)
            for number, path in enumerate(["sign-in", "refused", "missing", *pages(gateway)]):
                page.goto(path)
                page.screenshot(path=folder / look / f"{number:02}-{'-'.join(path.split('?')[0].split('/')[:2])}.png")


def measure(browser, gateway):
    with tab(browser, gateway.url) as page:
        sign_in(page, gateway.key)
        print(f"{'page':48} median ms  worst ms")
        for path in pages(gateway):
            times = []
            for _ in range(5):
                assert page.goto(path).ok, path
                times.append(page.evaluate("performance.getEntriesByType('navigation')[0].loadEventStart"))
            print(f"{path:48} {statistics.median(times):9.0f} {max(times):9.0f}")
        assert not page.errors, page.errors


def put_to_work(gateway, stack):
    for index, name in enumerate(MODELS[:HOT]):
        for _ in range((17 * index + 9) % 23 if gateway.replicas("ready", model=name) else 0):
            stack.enter_context(gateway.stream(name, script={"gate": "never", "gate_after": 2}))
    for gate in (None, "never"):
        lines = jsonl(*(request(str(n), MODELS[2], script={"gate": gate if n > 30 else None}) for n in range(40)))
        file = gateway.openai.files.create(file=lines, purpose="batch")
        gateway.openai.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h")
    gateway.http.post("/cache-tool-output/mine", json=[{"name": "f", "output": "x"}])
    gateway.chat(MODELS[2], {"x-response-id": "mine"}, tools=[], script={"turns": [{"calls": [["f", {}]]}, {}]})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--pictures", type=Path)
    options = parser.parse_args()
    with ExitStack() as stack:
        lab = stack.enter_context(Lab(Path(stack.enter_context(tempfile.TemporaryDirectory()))))
        slurms = [stack.enter_context(slurm_cluster(lab)) for _ in range(2)]
        gateway = lab.gateway(**settings(lab, slurms))
        asyncio.run(fill(gateway.config, options.rows))
        gateway.start().until_replicas("ready", HOT - 3, timeout=300)
        stack.callback(gateway.stop, 9)
        put_to_work(gateway, stack)
        browser = stack.enter_context(chromium())
        measure(browser, gateway)
        if options.pictures:
            take_pictures(browser, gateway, options.pictures / "full")
            take_pictures(browser, lab.serve(models={}, data_dir="empty"), options.pictures / "empty")


if __name__ == "__main__":
    main()
