import csv
import json
import signal

import pytest

from tests.support.batches import echo, jsonl
from tests.support.lab import json_lines
from tests.support.waiting import eventually


def test_input_over_the_servers_caps_is_split_and_stays_one_run(lab, env):
    for number in (1, 2):
        (lab.folder / f"part{number}.txt").write_text("".join(f"Prompt {number} {n}\n" for n in range(1100)))
    done = lab.hotpool("batch", "run", "part*.txt", "-m", "alias", "-o", "out.jsonl", env=env)
    assert done.returncode == 0, done.stderr
    assert [line["custom_id"] for line in json_lines(lab.folder / "out.jsonl")] == [str(n) for n in range(1, 2201)]
    [run] = json.loads(lab.hotpool("batch", "list", "--json", env=env).stdout)
    assert (run["id"], len(run["parts"]), run["completed"]) == (done.stdout.strip(), 2, 2200)
    assert json.loads(lab.hotpool("batch", "status", run["parts"][1], "--json", env=env).stdout) == run


def test_a_sample_goes_to_csv_in_which_a_formula_stays_text(lab, env):
    (lab.folder / "in.csv").write_text("key,prompt\n" + "".join(f"={n},Hi\n" for n in range(50)))
    script = "script=" + json.dumps({"tokens": ["=HYPERLINK(1)"]})
    lab.hotpool(
        "batch",
        "run",
        "in.csv",
        "-m",
        "m",
        "--id-column",
        "key",
        "--sample",
        3,
        "--field",
        script,
        "-o",
        "out.csv",
        env=env,
    )
    rows = list(csv.DictReader((lab.folder / "out.csv").read_text("utf-8-sig").splitlines()))
    assert [(row["id"][:2], row["answer"], row["finish_reason"]) for row in rows] == [
        ("'=", "'=HYPERLINK(1)", "stop")
    ] * 3


def test_an_interrupted_run_goes_on_and_its_unfinished_lines_can_be_retried(lab, env, client, tmp_path):
    (lab.folder / "in.jsonl").write_bytes(jsonl(echo(0), echo(1, gate=str(tmp_path / "go")), echo(2)))
    command = lab.start_hotpool("batch", "run", "in.jsonl", "-o", "out.jsonl", log="run.log", env=env)
    [batch] = eventually(lambda: [batch for batch in client.batches.list() if batch.request_counts.completed == 2])
    eventually(lambda: batch.id in lab.read("run.log") and not lab.read("run.log").endswith(f"{batch.id}\n"))
    command.send_signal(signal.SIGINT)
    assert command.wait() == 130
    assert f"hotpool batch download {batch.id} --wait -o out.jsonl" in lab.read("run.log")

    def outcome(*words):
        done = lab.hotpool("batch", *words, batch.id, "-o", "out.jsonl", env=env)
        return done.returncode, [
            (line["custom_id"], line["error"] is None) for line in json_lines(lab.folder / "out.jsonl")
        ]

    assert outcome("download") == (0, [("0", True), ("2", True)])
    lab.hotpool("batch", "cancel", batch.id, env=env)
    assert outcome("download", "--wait") == (1, [("0", True), ("1", False), ("2", True)])
    (tmp_path / "go").touch()
    assert outcome("retry") == (0, [("0", True), ("1", True), ("2", True)])
    assert next(iter(client.batches.list())).request_counts.total == 1


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["-m", "alais", "-o", "out.csv"], "The model `alais` does not exist. Did you mean `alias`?"),
        (["-o", "out.csv"], "Give --model"),
        (["-m", "m", "-o", "in.txt"], "is an input"),
        (["-m", "m", "-o", "no/such/out.csv"], "Cannot write"),
        (["-m", "m", "-o", "out.csv", "--window", "soon"], "`completion_window` must be"),
    ],
)
def test_a_mistake_costs_nothing(lab, env, client, words, problem):
    (lab.folder / "in.txt").write_text("Hi")
    assert problem in lab.hotpool("batch", "run", "in.txt", *words, env=env).stderr
    assert (list(client.batches.list()), list(client.files.list())) == ([], [])
