"""A batch's files on real Slurm, and through Globus Compute and Globus Transfer."""

import json
import signal

import pyarrow.parquet as pq
import pytest

from tests.support.batches import until
from tests.support.documents import parquet, put_files
from tests.support.globus_transfer import GlobusTransfer
from tests.support.waiting import eventually

SLOW_ECHO = "--field", f"script={json.dumps({'echo': True, 'delay': 0.02})}"


def start_run(lab, gateway, rows, command="run"):
    """Each answer is its row's text."""
    texts = [f"row {number}" for number in range(rows)]
    put_files(lab.folder / "data" / "admin", {"in.parquet": parquet(text=texts)})
    env = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key}
    words = "hpc:in.parquet", "-m", "m", *SLOW_ECHO, "--keep", "text", "-o", "hpc:out.parquet"
    return lab.start_hotpool("batch", command, *words, log="run.log", env=env), {"text": texts, "answer": texts}


def written(lab):
    eventually((path := lab.folder / "data" / "admin" / "out.parquet").exists, 180)
    return pq.read_table(path, columns=["text", "answer"]).to_pydict()


def kill_and_start(gateway):
    gateway.stop(signal.SIGKILL)
    gateway.start()


def test_each_row_has_one_result_although_the_gateway_is_killed_at_every_stage(lab, slurm):
    """Each conversion is a Slurm job, which waits at a gate."""
    gate = lab.folder / "gate"
    wait = f'touch {gate}.reached; until rm {gate} 2>/dev/null; do sleep 0.1; done; rm {gate}.reached; exec "$@"'
    data = {"root": f"{lab.folder}/data/{{person}}", "wrapper": ["srun", "--mem=100", "sh", "-c", wait, "sh"]}
    model = lab.model("--journal", "", replicas={"concurrency": 16})
    gateway = lab.serve(clusters={"hpc": slurm.settings(lab, data=data)}, models={"m": model})
    command, expected = start_run(lab, gateway, 1000, "submit")
    eventually(gate.with_suffix(".reached").exists)
    kill_and_start(gateway)
    gate.touch()
    assert command.wait(60) == 0, lab.read("run.log")
    [batch] = gateway.openai.batches.list()
    assert until(gateway.openai, batch, lambda now: now.request_counts.completed > 200).status == "in_progress"
    kill_and_start(gateway)
    eventually(gate.with_suffix(".reached").exists, 120)
    gateway.stop(signal.SIGKILL)
    gate.touch()
    assert written(lab) == expected
    gateway.start()
    eventually(lambda: [task["status"] for task in gateway.get("/v1/file-tasks")["data"]] == ["completed"] * 2)
    assert gateway.get("/v1/usage")["requests"] == 1000


@pytest.fixture
def transfer(compute):
    with GlobusTransfer(compute.auth) as stand_in:
        yield stand_in


def through_globus(lab, compute, slurm, transfer):
    """The cluster has a mapped collection, and the gateway a guest collection of only its folder for transfers."""
    data = {
        "root": f"{lab.folder}/data/{{person}}",
        "collection": transfer.collection("/", mapped=True),
        "transfer_over": "4KB",
    }
    (lab.folder / "data").mkdir()
    return lab.serve(
        **compute.settings | {"env": compute.env | transfer.env},
        clusters={"hpc": slurm.settings(lab, **compute.site(), data=data)},
        batches={"collection": transfer.collection(lab.folder / "state" / "transfers"), "collection_folder": "/"},
        models={"m": {"urls": [lab.engine().url]}},
    )


def test_large_files_move_by_globus_transfer_once_and_no_prompt_passes_through_compute(lab, compute, slurm, transfer):
    gateway = through_globus(lab, compute, slurm, transfer)
    transfer.moving.clear()
    command, expected = start_run(lab, gateway, 40)
    eventually(lambda: transfer.tasks, 120)
    kill_and_start(gateway)
    transfer.moving.set()
    assert command.wait(120) == 0, lab.read("run.log")
    assert written(lab) == expected
    assert [len(order["DATA"]) for order in transfer.tasks.values()] == [1, 1]  # the requests, and their results
    assert all(order["encrypt_data"] for order in transfer.tasks.values())
    assert "in.parquet" not in json.dumps(compute.submissions)
    found = lab.hotpool("check", "-c", gateway.config, env=gateway.env).stdout
    assert [line.split()[0] for line in found.splitlines() if "hpc, data." in line] == ["ok", "ok"], found


def test_a_transfer_that_only_an_admin_can_mend_is_cancelled_and_told(lab, compute, slurm, transfer):
    transfer.moving.clear()
    transfer.nice_status = "PERMISSION_DENIED"
    command, _ = start_run(lab, through_globus(lab, compute, slurm, transfer), 40)
    assert (command.wait(120), len(transfer.cancelled)) == (1, 1)
    assert "Globus Transfer cannot move the files: PERMISSION_DENIED" in lab.read("run.log")


@pytest.mark.slow
def test_a_task_whose_errand_has_died_is_begun_again(lab):
    once = lab.folder / "once"
    wrapper = ["sh", "-c", f'mkdir {once} && kill -9 $$PPID && exit; exec "$@"', "sh"]
    data = {"root": f"{lab.folder}/data/{{person}}", "wrapper": wrapper}
    clusters = {"hpc": {"folder": lab.folder / "site", "env": lab.job_env, "data": data}}
    command, expected = start_run(lab, lab.serve(clusters=clusters, models={"m": {"urls": [lab.engine().url]}}), 3)
    assert (command.wait(180), written(lab)) == (0, expected)
    eventually(lambda: not list(lab.folder.glob("site/jobs/task_*")))
