"""`transport: relay`, with a real Slurm job whose node never dials."""

import json
from concurrent.futures import ThreadPoolExecutor

import httpx2
import pytest

from tests.support.lab import ANSWER, QUESTION, data_of, text_of
from tests.support.servers import Redis
from tests.support.waiting import eventually


def test_a_relayed_replica_serves_streams_late_and_outlives_the_gateway_and_globus(lab, slurm, compute, tmp_path):
    cluster = slurm.settings(lab, **compute.site(), transport="relay", poll_interval="10s")
    gateway = lab.serve(
        **compute.settings, public_url="http://127.0.0.1:1", clusters={"walled": cluster}, models={"m": lab.model()}
    )
    assert gateway.replicas()[0]["transport"] == "relay"
    chunks = gateway.openai.chat.completions.create(model="m", messages=QUESTION, stream=True)
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks) == ANSWER

    before = len(compute.submissions)
    with ThreadPoolExecutor(40) as threads:
        replies = list(threads.map(lambda _: gateway.chat("m", stream=True), range(40)))
    assert [text_of(reply.text) for reply in replies] == [ANSWER] * 40
    assert len(compute.submissions) - before < 20
    large = gateway.chat("m", padding="x" * 700_000, script={"tokens": ["y" * 700_000]})
    assert large.json()["choices"][0]["message"]["content"] == "y" * 700_000

    address = json.loads(next(lab.folder.rglob("relay.json")).read_text())
    assert httpx2.post(f"http://127.0.0.1:{address['port']}/", json={"session": "s"}).status_code == 403

    with gateway.stream("m", script={"gate": str(tmp_path / "never"), "gate_after": 2}) as stream:
        compute.down = True
        assert "error" in data_of(stream.read().decode())[-1]
    compute.down = False
    gateway.stop()
    assert gateway.start().chat("m").status_code == 200
    assert len(lab.journal("started")) == len(lab.journal("abandoned")) == 1

    gateway.http.post("/admin/v1/clusters/walled/drain")
    gateway.until_replicas("stopped")
    eventually(lambda: not slurm.jobs())
    assert compute.most_calls_in_10_s() <= 20


@pytest.mark.extended
def test_two_gateways_share_a_relayed_replica(lab, slurm, compute):
    cluster = slurm.settings(lab, **compute.site(), transport="relay", poll_interval="10s")
    settings = compute.settings | {
        "redis": Redis(lab).url,
        "clusters": {"walled": cluster},
        "models": {"m": lab.model()},
    }
    both = [lab.serve(hot=False, **settings) for _ in range(2)]
    with ThreadPoolExecutor() as threads:
        replies = list(threads.map(lambda gateway: gateway.chat("m", stream=True, script={"delay": 0.3}), both * 2))
    assert [text_of(reply.text) for reply in replies] == [ANSWER] * 4
