import json
import os
import shutil
import signal
import stat
from pathlib import Path

import psutil
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from tests.support.lab import ANSWER, alive, text_of
from tests.support.waiting import eventually


def invite(gateway, *options):
    file = gateway.lab.folder / "node.join"
    made = gateway.lab.hotpool("nodes", "invite", "m", "-c", gateway.config, "--url", gateway.url, "-o", file, *options)
    assert made.returncode == 0, made.stderr
    return file


def test_an_operators_node_joins_once_with_its_token(lab):
    gateway = lab.serve(hot=False, models={"m": lab.model(clusters={})})
    file = invite(gateway, "--cluster", "bench")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600
    token = json.loads(file.read_text())["token"]
    copy = shutil.copy(file, lab.folder / "copy.join")
    lab.start_hotpool("node", "--join-file", file, log="node.log")
    assert gateway.chat("m").headers["x-hotpool-cluster"] == "bench"
    assert not file.exists()

    second = lab.hotpool("node", "--join-file", copy)
    assert (second.returncode, "wrong, spent or expired" in second.stderr) == (1, True)
    assert len(lab.journal("started")) == 1
    stored = b"".join(path.read_bytes() for path in (lab.folder / "state").glob("hotpool.db*"))
    assert token not in stored.decode("latin-1") + lab.read("node.log") + lab.read(gateway.log_name)


def test_an_expired_token_is_refused(lab):
    gateway = lab.serve(hot=False, models={"m": lab.model(clusters={})})
    assert "expired" in lab.hotpool("node", "--join-file", invite(gateway, "--hours", 0)).stderr


def test_a_first_dial_can_be_repeated_and_another_version_is_refused(lab):
    gateway = lab.serve(hot=False, models={"m": lab.model(clusters={})})
    headers = {"authorization": f"Bearer {'c' * 40}:{json.loads(invite(gateway).read_text())['token']}"}

    def dial(version):
        return connect(
            f"ws://127.0.0.1:{gateway.port}/link", additional_headers=headers, subprotocols=[version], proxy=None
        )

    for _ in range(2):
        with dial("hotpool.link.v1") as link:
            assert b"scripted_engine" in link.recv()
    with dial("hotpool.link.v99") as link, pytest.raises(ConnectionClosedError, match=r"speaks hotpool\.link\.v1"):
        link.recv()


def test_a_node_that_reaches_no_gateway_loads_nothing_and_gives_up(lab):
    gateway = lab.gateway(link={"give_up_after": "1s"}, models={"m": lab.model()})
    result = lab.hotpool("node", "--join-file", invite(gateway))
    assert (result.returncode, "No gateway answered" in result.stderr) == (1, True)
    assert not lab.journal("started")


@pytest.mark.slow
def test_a_node_whose_gateway_stays_away_exits_with_its_engine(lab):
    gateway = lab.serve(link={"give_up_after": "1s"}, models={"m": lab.model("--worker")})
    gateway.stop(signal.SIGKILL)
    eventually(lambda: not lab.processes())


@pytest.mark.parametrize(
    "how",
    [*(pytest.param(number, marks=pytest.mark.slow) for number in (signal.SIGTERM, signal.SIGUSR1)), "admin route"],
)
def test_a_draining_node_finishes_its_streams_and_takes_no_more(lab, how, tmp_path):
    gateway = lab.serve(models={"m": lab.model()})
    [first] = gateway.replicas()
    with gateway.stream("m", script={"gate": str(tmp_path / "go"), "gate_after": 2}) as stream:
        if how == "admin route":
            assert gateway.http.post(f"/admin/v1/replicas/{first['id']}/drain").json()["state"] == "draining"
        else:
            os.killpg(int(first["job_id"]), how)
        gateway.until_replicas("draining")
        assert gateway.chat("m").headers["x-hotpool-replica"] != first["id"]
        (tmp_path / "go").touch()
        assert text_of(stream.read().decode()) == ANSWER
    gateway.until_replicas("stopped", id=first["id"])
    eventually(lambda: not alive(first["job_id"]) and not alive(lab.journal("started")[0]["pid"]))


@pytest.mark.slow
def test_a_frozen_node_is_noticed_and_relinks_with_its_engine_still_hot(lab):
    gateway = lab.serve(link={"heartbeat": "200ms"}, models={"m": lab.model()})
    node = psutil.Process(int(gateway.replicas()[0]["job_id"]))
    node.suspend()
    gateway.until_replicas(None, connected=False)
    node.resume()
    assert gateway.chat("m").status_code == 200
    assert len(lab.journal("started")) == 1


@pytest.mark.slow
def test_two_vllms_on_one_node_listen_on_private_sockets_and_report_their_load(lab):
    model = {"executable": lab.fake_vllm(), "path": "/weights", "env": {"HF_TOKEN": "s3cret"}, "replicas": {"min": 2}}
    gateway = lab.serve(models={"m": model})
    eventually(lambda: len([replica for replica in gateway.replicas() if replica["kv_cache_usage"] > 0]) == 2)
    engines = lab.journal("started")
    sockets = {Path(engine["argv"][engine["argv"].index("--uds") + 1]) for engine in engines}
    assert [stat.S_IMODE(socket.parent.stat().st_mode) for socket in sockets] == [0o700, 0o700]
    for engine in engines:
        assert "/weights" in engine["argv"]
        assert engine["env"]["HF_TOKEN"] == "s3cret"
        assert not psutil.Process(engine["pid"]).net_connections("inet")
    assert not any("s3cret" in word or "hpj_" in word for argv in lab.command_lines().values() for word in argv)
    assert len({gateway.chat("m").headers["x-hotpool-replica"] for _ in range(4)}) == 2


def test_a_30_mb_request_arrives_whole(lab):
    gateway = lab.serve(models={"m": lab.model()})
    padding = os.urandom(15_000_000).hex()
    assert gateway.chat("m", padding=padding).status_code == 200
    assert lab.journal("request")[0]["body"]["padding"] == padding
