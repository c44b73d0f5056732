"""Batches that read and write on a cluster, which here is this machine."""

import json
import uuid
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from hotpool.batch.file_tasks import Place
from tests.support.batches import CHAT, echo, jsonl, submit
from tests.support.documents import ECHO, pdf, put_files
from tests.support.lab import json_lines
from tests.support.waiting import eventually

SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}}


@pytest.fixture(scope="module")
def gateway(module_lab):
    folder = module_lab.folder
    here = {"folder": folder / "site", "env": module_lab.job_env, "data": {"root": f"{folder}/data/{{person}}"}}
    clusters = {"here": here, "closed": here | {"allow": ["physics"]}}
    return module_lab.serve(clusters=clusters, models={"m": {"urls": [module_lab.engine().url]}})


@pytest.fixture
def root(client):
    (folder := Path(client.get("/batch-limits", cast_to=object)["data_roots"]["here"])).mkdir(parents=True)
    return folder


def task(gateway, key, **order):
    made = gateway.ask(key, "POST", "/v1/file-tasks", json={"cluster": "here", **order})
    if made.status_code != 200:
        return made
    route = f"/v1/file-tasks/{made.json()['id']}"
    return eventually(
        lambda: (now := gateway.ask(key, "GET", route).json())["status"] in ("completed", "failed") and now
    )


@pytest.mark.slow
def test_a_folder_becomes_a_table_and_is_retried_without_passing_through_the_client(lab, env, gateway, root):
    put_files(root / "papers", {"a.pdf": pdf('{"n": 1}'), "b.pdf": pdf('{"n": 22222222222}'), "c.pdf": pdf("")})
    (lab.folder / "s.json").write_text(json.dumps(SCHEMA))
    words = "here:papers", "-m", "m", *ECHO, "--schema", "s.json", "--keep", "name", "--max-tokens", 10
    first = lab.hotpool("batch", "run", *words, "-o", "here:out.parquet", env=env)
    assert (first.returncode, "1 answered, 2 failed" in first.stderr) == (3, True), first.stderr
    second = lab.hotpool("batch", "retry", first.stdout.strip(), "-o", f"here:{root}/out.parquet", env=env)
    assert "2 answered, 1 failed" in second.stderr, second.stderr
    table = pq.read_table(root / "out.parquet", columns=["name", "n"])
    assert table.to_pydict() == {"name": ["a.pdf", "b.pdf", "c.pdf"], "n": [1, 22222222222, None]}
    assert not [line for line in gateway.log() if line.get("path", "").startswith("/v1/files")]
    eventually(
        lambda: not [*gateway.lab.folder.glob("site/jobs/task_*"), *gateway.lab.folder.glob("state/transfers/*")]
    )


@pytest.mark.slow
def test_the_api_reads_openais_lines_and_writes_when_all_the_batches_have_ended(gateway, client, root, tmp_path):
    (root / "in.jsonl").write_bytes(jsonl(echo(0), echo(1, gate=str(tmp_path / "go"))))
    failed = task(gateway, client.api_key, action="read", paths=["in.jsonl"], options={"\0": 1})
    assert ("`options` is not valid" in failed["progress"], "\0" in failed["progress"]) == (True, False)
    [file] = task(gateway, client.api_key, action="read", paths=["in.jsonl"])["files"]
    batch = client.batches.create(input_file_id=file["id"], endpoint=CHAT, completion_window="24h")
    later = submit(client, [echo(2), echo(0)])
    order = {"cluster": "here", "action": "write", "batches": [batch.id, later.id], "output": "out.jsonl"}
    first, again = (client.post("/file-tasks", body=order, cast_to=object) for _ in range(2))
    assert (first["status"], again["id"]) == ("waiting", first["id"])
    (tmp_path / "go").touch()
    assert [line["custom_id"] for line in eventually(lambda: json_lines(root / "out.jsonl"))] == ["0", "1", "2", "0"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["here:../other/in.txt", "-o", "out.csv"], "leads outside your folder"),
        (["in.txt", "-o", "here:link/out.csv"], "leads outside your folder"),
        (["here:in.csv", "-o", "here:./in.csv"], "is an input"),
        (["here:in.csv", "-o", "out.csv"], "in.csv, line 3: This record's prompt is empty"),
    ],
)
def test_a_mistake_on_the_cluster_costs_nothing(lab, env, client, root, words, problem):
    put_files(root, {"in.csv": "n,text\n1,Hi\n2,", "../other/in.txt": "secret"})
    (root / "link").symlink_to(root.parent / "other")
    (lab.folder / "in.txt").write_text("Hi")
    assert problem in lab.hotpool("batch", "run", *words, "-m", "m", env=env).stderr
    assert (list(client.batches.list()), list(client.files.list())) == ([], [])


def test_a_task_is_only_for_ones_own_batches_clusters_and_folder(gateway, client, tmp_path):
    batch, other = submit(client, [echo(0, gate=str(tmp_path / "never"))]), gateway.create_key("ada@uni.edu")
    order = {"action": "write", "batches": [batch.id], "output": "out.csv"}
    assert task(gateway, other, **order).json()["error"]["code"] == "batch_not_found"
    assert task(gateway, client.api_key, cluster="closed", **order).json()["error"]["code"] == "cluster_not_found"
    assert task(gateway, gateway.create_key(uuid.uuid4().hex, models=["m"]), **order).status_code == 403
    assert gateway.ask(other, "GET", "/v1/batch-limits").json()["data_roots"] == {
        "here": f"{gateway.lab.folder}/data/ada%40uni.edu"
    }
    route = f"/v1/file-tasks/{client.post('/file-tasks', body={'cluster': 'here', **order}, cast_to=object)['id']}"
    assert [gateway.ask(other, *call).status_code for call in (("GET", route), ("POST", f"{route}/cancel"))] == [
        404
    ] * 2
    assert gateway.ask(other, "GET", "/v1/file-tasks").json()["data"] == []
    for key in (client.api_key, gateway.key, f"{route.rpartition('/')[2]}-0.{'0' * 64}"):
        assert gateway.ask(key, "GET", "/errands/v1/order").status_code == 401
    assert gateway.ask(client.api_key, "POST", f"{route}/cancel").json()["status"] == "cancelled"
    client.batches.cancel(batch.id)


@pytest.mark.parametrize(
    ("typed", "cluster"),
    [
        ("hpc:a.csv", "hpc"),
        ("hpc2:2026.csv", "hpc2"),
        ("hpc:", "hpc"),
        ("C:\\a.csv", None),
        ("./hpc:a", None),
        ("run-12:30.csv", None),
    ],
)
def test_a_drive_or_a_time_is_not_taken_for_a_cluster(typed, cluster):
    assert Place.of(typed).cluster == cluster


@pytest.mark.slow
def test_firsts_batch_routes_read_and_write_on_the_cluster(gateway, client, root):
    def get(path, **params):
        return gateway.ask(client.api_key, "GET", f"/resource_server/v1/batches{path}", params=params).json()

    (root / "in.jsonl").write_bytes(jsonl(echo(1), echo(2)))
    url, wanted = "/resource_server/here/vllm/v1/batches", {"model": "m", "input_file": str(root / "in.jsonl")}
    outside = gateway.ask(client.api_key, "POST", url, json=wanted | {"output_folder_path": str(root.parent)})
    assert (outside.status_code, get("")) == (400, [])
    batch = gateway.ask(client.api_key, "POST", url, json=wanted).json()["batch_id"]
    eventually(lambda: get(f"/{batch}") == "completed")
    assert [(each["batch_id"], each["input_file"]) for each in get("", status="completed")] == [
        (batch, wanted["input_file"])
    ]
    result = get(f"/{batch}/result")
    assert [line["custom_id"] for line in json_lines(Path(result["results_file"]))] == ["1", "2"]
    assert (result["metrics"]["num_responses"], get("", status="failed")) == (2, [])
