"""A server in `urls` that is healthy, but has been given another model."""

from urllib.parse import urlsplit

from hotpool_core.settings import Server
from hotpool_gateway.links.direct import DirectUpstream
from tests.support.batches import answers, echo, echoes, ended, submit


def test_it_costs_no_request_is_taken_out_and_named_and_comes_back(lab, tmp_path):
    (serves := tmp_path / "serves").write_text("m")
    good, swapped = lab.engine("--served-model-name", "m"), lab.engine("--serves-only", serves)
    gateway = lab.serve(models={"m": {"urls": [good.url, swapped.url]}})
    gateway.until_replicas("ready", 2)
    serves.write_text("org/other")
    assert [gateway.chat("m").status_code for _ in range(6)] == [200] * 6
    batch = ended(gateway.openai, submit(gateway.openai, map(echo, range(20))))
    assert answers(gateway.openai, batch) == echoes(range(20))

    named = f"{swapped.url} does not serve `m`, but `org/other`"
    [out] = gateway.until_replicas("failed")
    assert named in out["message"]
    assert any(named in line["message"] for line in gateway.log())
    check = lab.hotpool("check", "-c", gateway.config)
    assert check.returncode == 1
    assert named in " ".join(check.stdout.split())

    serves.write_text("m")
    gateway.until_replicas("ready", 2)


def test_a_server_that_answers_to_any_name_stays_and_its_own_404_is_relayed(lab):
    gateway = lab.serve(models={"m": {"urls": [lab.engine().url]}})
    assert gateway.chat("m", script={"status": 404, "body": "No such adapter"}).status_code == 404
    assert gateway.chat("m").status_code == 200


async def test_one_that_answers_to_any_name_is_caught_when_its_only_model_changes(lab):
    engine = lab.engine("--served-model-name", "m")
    upstream = DirectUpstream(Server(url=engine.url), "m")
    assert await upstream.problem() is None
    engine.kill()
    engine.wait()
    lab.engine("--served-model-name", "other", port=urlsplit(engine.url).port)
    assert "does not serve `m`, but `other`" in await upstream.problem()
    await upstream.aclose()
