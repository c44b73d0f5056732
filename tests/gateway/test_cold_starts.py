import sqlite3
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime

import pytest

from tests.support.lab import ANSWER, QUESTION, text_of
from tests.support.waiting import eventually


@pytest.fixture
def loaded(tmp_path):
    """The model loads until this file exists."""
    return tmp_path / "loaded"


def cold(lab, loaded, **settings):
    return lab.serve(hot=False, models={"m": lab.model("--healthy-when", loaded, replicas={"min": 0})}, **settings)


@pytest.mark.slow
def test_the_sdks_own_retries_cover_a_load_that_is_longer_than_max_wait(lab, loaded):
    gateway = cold(lab, loaded, max_wait="4s")
    with ThreadPoolExecutor() as threads:
        create = gateway.openai_as(gateway.key, max_retries=2).chat.completions.with_raw_response.create
        answer = threads.submit(create, model="m", messages=QUESTION)
        eventually(lambda: gateway.metric("hotpool_requests_total", status=503))
        loaded.touch()
        assert answer.result().retries_taken >= 1
        assert answer.result().parse().choices[0].message.content == ANSWER


def test_a_request_that_cannot_wait_is_told_when_to_come_back_and_the_model_warms(lab, loaded):
    gateway = cold(lab, loaded)
    refused = gateway.chat("m", {"prefer": "wait=0"}, stream=True)
    assert (refused.status_code, refused.headers["retry-after"], refused.headers["x-hotpool-eta"]) == (503, "1", "60")
    assert "Expect it in 60 s" in refused.json()["error"]["message"]
    gateway.until_replicas("loading")
    loaded.touch()
    gateway.until_hot()


def test_the_refusal_comes_at_once_if_three_waits_would_not_do(lab, loaded):
    window = {"start": "2020-01-01T00:00:00Z", "end": datetime.fromtimestamp(time.time() + 7200, UTC).isoformat()}
    refused = cold(lab, loaded, clusters={"local": {"maintenance": [window]}}).chat("m")
    assert (refused.status_code, refused.headers["retry-after"]) == (503, "60")
    assert int(refused.headers["x-hotpool-eta"]) == pytest.approx(7260, abs=120)


def test_a_held_request_is_told_why_no_replica_starts(lab, loaded):
    gateway = cold(lab, loaded, clusters={"local": {"max_jobs": 0}})
    eventually(lambda: "local is at its `max_jobs`, 0" in gateway.chat("m", {"prefer": "wait=1"}).text)
    assert [decision["action"] for decision in gateway.get("/admin/v1/decisions")["data"]] == ["hold"]


def test_with_max_silent_wait_a_held_stream_begins_with_heartbeats(lab, loaded):
    with cold(lab, loaded, max_silent_wait="200ms").stream("m") as stream:
        pieces = stream.iter_text()
        assert next(pieces).startswith(": keep-alive")
        loaded.touch()
        assert text_of("".join(pieces)) == ANSWER


def test_warm_shows_progress_until_the_model_is_hot(lab, loaded):
    gateway = cold(lab, loaded)
    env = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.create_key("user")}
    assert "m is warming" in lab.hotpool("warm", "m", env=env).stdout
    gateway.until_replicas("loading")
    impatient = lab.hotpool("warm", "m", "--wait", "--timeout", 1, env=env)
    assert impatient.returncode == 1
    assert "loading on local, ready in about" in impatient.stderr
    loaded.touch()
    assert lab.hotpool("warm", "m", "--wait", env=env).stdout == "m is hot.\n"


@pytest.mark.slow
def test_a_restart_does_not_forget_that_the_model_was_just_used(lab, loaded):
    loaded.touch()
    gateway = cold(lab, loaded)
    gateway.chat("m")
    gateway.stop()
    with sqlite3.connect(lab.folder / "state" / "hotpool.db") as database:
        database.execute("UPDATE replicas SET ready_at = ready_at - 7200, awake_at = awake_at - 7200")
        database.execute("DELETE FROM load")
    gateway.configure(models=gateway.settings["models"] | {"marker": lab.model()})
    gateway.start().until_replicas("ready", model="marker")
    assert [replica["state"] for replica in gateway.replicas(model="m")] == ["ready"]


@pytest.mark.slow
def test_a_start_that_outlasts_its_estimate_says_so_and_gives_no_other(lab):
    (loaded := lab.folder / "loaded").touch()
    gateway = lab.serve(models={"m": lab.model("--healthy-when", loaded)})
    loaded.unlink()
    gateway.http.post(f"/admin/v1/replicas/{gateway.replicas()[0]['id']}/drain")
    eventually(lambda: gateway.get("/v1/models/m")["expected_ready_at"])
    eventually(lambda: "loading on local, longer than usual: " in gateway.get("/v1/models/m")["progress"])
    assert gateway.get("/v1/models/m")["expected_ready_at"] is None
