"""What a batch must wait out, at no cost to its lines or its owner."""

import gzip
import resource
import subprocess

import httpx2
import pytest

from hotpool_gateway.batches.owner import RECHECK_WAITING
from tests.support.batches import answers, echo, echoes, ended, jsonl, request, submit, until
from tests.support.disks import small_disk
from tests.support.ports import free_port
from tests.support.waiting import eventually


def logged(gateway, words, batch):
    return [line for line in gateway.log() if words in line["message"] and line.get("batch") == batch.id]


@pytest.fixture(scope="module")
def gateway(module_lab, globus):
    models = {"m": {"urls": [module_lab.engine().url], "replicas": {"concurrency": 2}}}
    return module_lab.serve(env=globus.env, auth=globus.settings(), models=models)


MISTAKES = {
    "the model's name": lambda settings: {"models": {"mm": settings["models"]["m"]}},
    "the model's rule": lambda settings: {"models": {"m": settings["models"]["m"] | {"allow": ["ops"]}}},
    "the service's rule": lambda settings: {"auth": settings["auth"] | {"allow": ["ops"]}},
}


@pytest.mark.parametrize("mistake", MISTAKES)
def test_a_batch_waits_while_the_settings_have_a_mistake(gateway, globus, mistake, tmp_path):
    client, right = gateway.openai_as(globus.token(globus.person("users", "physics"))), dict(gateway.settings)
    batch = submit(client, [echo(0), *(echo(number, gate=str(tmp_path / "go")) for number in range(1, 40))])
    until(client, batch, lambda now: now.request_counts.completed)
    assert gateway.reload(**MISTAKES[mistake](right)) is None
    try:
        if mistake != "the service's rule":
            (tmp_path / "go").touch()
        eventually(lambda: logged(gateway, "a batch ", batch))
    finally:
        (tmp_path / "go").touch()
        gateway.reload(**right)
    batch = ended(client, batch)
    assert (batch.status, answers(client, batch)) == ("completed", echoes(range(40)))
    assert not logged(gateway, "interrupted", batch)


def test_a_batch_that_is_validated_meanwhile_waits_too_and_a_users_own_mistake_does_not(gateway):
    right = dict(gateway.settings)
    gateway.reload(**MISTAKES["the model's name"](right))
    try:
        batch = until(gateway.openai, submit(gateway.openai, [echo(0)]), lambda now: now.status != "validating")
        assert ended(gateway.openai, submit(gateway.openai, [request("0", "never")])).status == "failed"
    finally:
        gateway.reload(**right)
    assert answers(gateway.openai, ended(gateway.openai, batch)) == echoes([0])


@pytest.mark.slow
def test_on_a_full_disk_a_batch_waits_and_no_line_runs_twice(lab):
    gateway = lab.serve(models={"m": {"urls": [lab.engine().url]}}, limits={"tokens_per_month": 100_000})
    client = gateway.openai_as(gateway.create_key("thrifty"))
    room, unlimited = 4 << 20, resource.RLIM_INFINITY  # in any one file, which leaves the database enough
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (room, unlimited))
    batch = submit(client, jsonl(*(request(str(n), script={"tokens": ["x" * 100], "repeat": 300}) for n in range(200))))
    eventually(lambda: len(logged(gateway, "a batch ", batch)) > 1)
    resource.prlimit(gateway.process.pid, resource.RLIMIT_FSIZE, (unlimited, unlimited))
    assert ended(client, batch).request_counts.completed == len(lab.journal("request")) == 200
    [budget] = gateway.ask(client.api_key, "GET", "/v1/usage").json()["limits"]
    assert budget["used"] == 200 * 337


@pytest.mark.slow
def test_a_server_that_is_down_costs_no_attempt(lab):
    engine = lab.engine()
    gateway = lab.serve(models={"m": {"urls": [engine.url]}}, batches={"attempts": 1})
    engine.kill()
    engine.wait()
    batch = submit(gateway.openai, map(echo, range(20)))
    gateway.until_replicas("failed")
    lab.engine(port=httpx2.URL(engine.url).port)
    assert answers(gateway.openai, ended(gateway.openai, batch)) == echoes(range(20))


def test_batches_that_wait_for_a_cold_model_hold_up_none_for_a_hot_one(lab):
    port = free_port()
    models = {"m": {"urls": [lab.engine().url]}, "cold": {"urls": [f"http://127.0.0.1:{port}/v1"]}}
    client = lab.serve(hot=False, models=models).openai
    waiting = [submit(client, [request("0", "cold")]) for _ in range(20)]
    until(client, waiting[-1], lambda now: now.status == "in_progress")
    assert answers(client, ended(client, submit(client, [echo(0)]))) == echoes([0])
    lab.engine(port=port)
    assert {ended(client, batch, RECHECK_WAITING / 2).request_counts.completed for batch in waiting} == {1}


@pytest.mark.slow
def test_a_gigabyte_of_blank_lines_is_refused_near_its_start(gateway):
    [error] = ended(gateway.openai, submit(gateway.openai, gzip.compress(b"\n" * (1 << 20)) * 1000)).errors.data
    assert ("blank lines" in error.message, error.line < 2_000_000) == (True, True)


@pytest.mark.slow
def test_results_that_fit_once_but_not_twice_say_so_and_outlast_a_cancellation(lab):
    (folder := lab.folder / "state" / "files").mkdir(parents=True)
    with small_disk(folder, "1m"):
        client = lab.serve(models={"m": {"urls": [lab.engine().url]}}).openai
        lines = [request(str(number), script={"tokens": ["x" * 1000], "repeat": 100}) for number in range(15)]
        stuck = [until(client, batch, lambda now: now.errors) for batch in [submit(client, lines) for _ in range(3)]]
        assert {(each.status, each.errors.data[0].code) for each in stuck} == {("finalizing", "storage_full")}
        for batch in stuck[:2]:
            client.batches.cancel(batch.id)
        kept, given_up = (ended(client, batch) for batch in stuck[:2])
        assert (kept.status, len(answers(client, kept))) == ("cancelled", 15)
        client.files.delete(given_up.output_file_id)
        assert client.batches.retrieve(given_up.id).output_file_id is None
        subprocess.run(["mount", "-o", "remount,size=10m", folder], check=True)
        done = [until(client, batch, lambda now: not now.errors) for batch in (kept, stuck[2])]
        assert [(each.status, len(answers(client, each))) for each in done] == [("cancelled", 15), ("completed", 15)]
        assert client.files.retrieve(kept.output_file_id).status == "processed"
