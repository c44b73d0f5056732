"""Backups at random moments of a busy deployment, and what each must bring back."""

import itertools
import json
import random
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field

from tests.support import batches
from tests.support.lab import Lab
from tests.support.waiting import eventually

ROUTES = [("sqlite", "sqlite"), ("sqlite", "postgresql"), ("postgresql", "postgresql")]


@dataclass
class Done:
    """What the gateway has told its clients."""

    requests: set = field(default_factory=set)
    responses: set = field(default_factory=set)
    keys: set = field(default_factory=set)
    revoked: set = field(default_factory=set)
    batches: set = field(default_factory=set)
    outputs: dict = field(default_factory=dict)  # the bytes of each ended batch's


@contextmanager
def activity(gateway, seed):
    """Yields a function that gives what is done so far."""
    done, stop, lock, client = Done(), threading.Event(), threading.Lock(), gateway.openai
    chance, names = random.Random(seed), itertools.count()

    def note(what, item):
        with lock:
            what.update(item)

    def chat():
        note(done.requests, [gateway.chat("m", script={"delay": 0.01}).raise_for_status().headers["x-request-id"]])
        note(done.responses, [client.responses.create(model="m", input="Hello").id])

    def change_keys():
        key = gateway.http.post("/admin/v1/keys", json={"name": f"k{next(names)}"}).raise_for_status().json()
        note(done.keys, [key["id"]])
        if chance.random() < 0.5:
            gateway.http.delete(f"/admin/v1/keys/{key['id']}").raise_for_status()
            note(done.revoked, [key["id"]])
        stop.wait(0.2)

    def run_a_batch():
        lines = [batches.echo(n, delay=chance.uniform(0, 1.5)) for n in range(chance.randint(1, 40))]
        batch = batches.submit(client, lines)
        note(done.batches, [batch.id])
        client.files.delete(batch.input_file_id)
        while (batch := client.batches.retrieve(batch.id)).status != "completed":
            if stop.wait(0.2):
                return
        note(done.outputs, {batch.id: client.files.content(batch.output_file_id).content})

    def repeat(step):
        while not stop.is_set():
            step()

    def so_far():
        with lock:
            return deepcopy(done)

    with ThreadPoolExecutor(5) as threads:
        running = [threads.submit(repeat, step) for step in (chat, change_keys, *[run_a_batch] * 3)]
        try:
            yield so_far
        finally:
            stop.set()
        for each in running:
            each.result()


def back_up_and_restore(lab, server, route, count, seed):
    """Yields, for each backup, what was done before it and how many batches it caught unfinished."""

    def settings(kind):
        return {"models": {"m": {"urls": [engine.url]}}} | (
            {"database": server.another_database()} if kind == "postgresql" else {}
        )

    engine, chance, taken = lab.engine("--journal", ""), random.Random(seed), []
    original = lab.serve(**settings(route[0]))
    with activity(original, seed) as so_far:
        eventually(lambda: so_far().outputs and so_far().responses and so_far().revoked)
        for number in range(count):
            time.sleep(chance.uniform(0, 3))
            taken.append((lab.folder / f"backup-{number}", so_far()))
            outcome = lab.hotpool("backup", taken[-1][0], "-c", original.config)
            assert outcome.returncode == 0, outcome.stderr
            assert json.loads((taken[-1][0] / "backup.json").read_text())["missing"] == 0
    original.stop()
    for backup, done in taken:
        (folder := lab.folder / "restored").mkdir()
        with Lab(folder) as elsewhere:
            restored = elsewhere.gateway(key=original.key, **settings(route[1]))
            outcome = elsewhere.hotpool("restore", backup, "-c", restored.config)
            assert outcome.returncode == 0, outcome.stderr
            require_all(restored.start(), done)
        shutil.rmtree(folder)
        yield done, len(list(backup.glob("batches/*")))


def require_all(gateway, done):
    keys = {key["id"]: key for key in gateway.get("/admin/v1/keys")["data"]}
    assert done.keys <= keys.keys()
    assert all(keys[key]["revoked_at"] for key in done.revoked)
    for response in done.responses:
        assert gateway.get(f"/v1/responses/{response}")["status"] == "completed"
    client = gateway.openai
    listed = [batches.ended(client, batch) for batch in client.batches.list(limit=1000)]
    assert done.batches <= {batch.id for batch in listed}
    for batch in listed:
        assert (batch.status, batch.error_file_id) == ("completed", None)
        assert batches.answers(client, batch) == batches.echoes(range(batch.request_counts.total))
        if batch.id in done.outputs:
            assert client.files.content(batch.output_file_id).content == done.outputs[batch.id]
    usage = gateway.get("/admin/v1/usage/requests", limit=100_000)["data"]
    assert done.requests <= {row["id"] for row in usage}
    assert sum(row["route"] == "/v1/batches" for row in usage) == sum(batch.request_counts.total for batch in listed)
    gateway.http.post("/admin/v1/keys", json={"name": "afterwards"}).raise_for_status()  # the audit log's ids go on
