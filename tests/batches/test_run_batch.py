"""`hotpool.run_batch`."""

import json
import sys

import pandas as pd
import pytest
from pydantic import BaseModel

import hotpool
from hotpool.batch.labels import RETRIES
from tests.support.batches import ended, request, submit, until
from tests.support.waiting import eventually

ECHO = {"model": "m", "fields": {"script": {"echo": True}}}


class Animal(BaseModel):
    legs: int
    flies: bool


def test_a_list_gives_a_list_in_its_order(client, capsys):
    records = [{"n": object(), "name": name} for name in ("owl", "cat")]
    rows = hotpool.run_batch(records, template="An {name}", keep="n", client=client, **ECHO)
    assert [(row["n"], row["answer"]) for row in rows] == [(records[0]["n"], "An owl"), (records[1]["n"], "An cat")]
    assert "100%" in capsys.readouterr().err
    assert [file.purpose for file in client.files.list()] == ["batch_output", "batch"]


def test_keeping_a_chats_columns_changes_nothing_that_it_asks(client):
    chat = {"id": "a", "messages": [{"role": "user", "content": "Owls fly"}], "max_tokens": 4, "note": "private"}
    [row] = hotpool.run_batch([chat], id_column="id", keep="*", client=client, **ECHO)
    assert (row["id"], row["note"], row["answer"]) == ("a", "private", "Owls")
    assert b"private" not in client.files.content(next(iter(client.batches.list())).input_file_id).content


def test_a_finished_call_is_found_again_with_a_full_quota_and_after_a_cancelled_retry(client, tmp_path):
    hotpool.run_batch(["a", "b"], client=client, **ECHO)
    [first] = client.batches.list()
    labels = first.metadata | {RETRIES: first.id}
    retry = submit(client, [request("2", script={"gate": str(tmp_path / "never")})], metadata=labels)
    until(client, retry, lambda now: now.status == "in_progress")
    ended(client, client.batches.cancel(retry.id))
    while (room := client.get("/batch-limits", cast_to=object)["quota_left"]) > 100:
        client.files.create(file=b"x" * min(room - 100, 900_000), purpose="user_data")
    assert [row["answer"] for row in hotpool.run_batch(["a", "b"], client=client, **ECHO)] == ["a", None]


def test_a_data_frame_gives_one_with_its_index_and_the_schemas_types(client):
    texts = [json.dumps({"legs": 2**60 + 1, "flies": True}), None, json.dumps({"legs": 4, "flies": False}) + " " * 50]
    frame = pd.DataFrame({"legs": pd.Categorical(["007", "b", "c"]), "text": texts}, index=[5, 5, 2])
    call = {"schema": Animal, "keep": ["legs"], "max_tokens": 50, "skip_bad": True, "client": client, **ECHO}
    made = hotpool.run_batch(frame, **call)
    assert made.legs.equals(frame.legs)
    assert (made.result_legs.tolist(), str(made.flies.dtype)) == ([2**60 + 1, pd.NA, pd.NA], "boolean")
    assert hotpool.run_batch(frame, retry=True, **call).result_legs.tolist() == [2**60 + 1, pd.NA, 4]
    assert hotpool.run_batch(frame, retry=True, **call).error.notna().tolist() == [False, True, False]
    assert [batch.request_counts.total for batch in client.batches.list()] == [1, 2]


def test_the_same_call_attaches_again_after_its_process_has_died(lab, env, client, tmp_path):
    call = {"model": "m", "fields": {"script": {"echo": True, "gate": str(tmp_path / "go")}}}
    kernel = lab.spawn(
        sys.executable, "-c", f"import hotpool; hotpool.run_batch(['a', 'b'], **{call})", log="k", env=env
    )
    eventually(lambda: list(client.batches.list()))
    kernel.terminate()
    (tmp_path / "go").touch()
    assert [row["answer"] for row in hotpool.run_batch(["a", "b"], client=client, **call)] == ["a", "b"]
    assert len(list(client.batches.list())) == 1
    hotpool.run_batch(["a", "b"], fresh=True, client=client, **call)
    assert [row["answer"] for row in hotpool.run_batch(["a", "c"], client=client, **call)] == ["a", "c"]
    assert len(list(client.batches.list())) == 3


@pytest.mark.parametrize(
    ("records", "options", "problem"),
    [
        ("papers.csv", {}, "must be a list"),
        ([], {}, "no records"),
        (["Hi", " ", "\ud83d"], {}, "2 problems.*\nrecords, row 1: .*empty.*\nrecords, row 2: .*half of a character"),
        ([{"text": "Hi"}], {"keep": "txet"}, "Did you mean `text`"),
        (pd.DataFrame({"body": ["Hi"]}), {}, "Its columns are: body"),
    ],
    ids=range(5),
)
def test_a_mistake_costs_nothing(client, records, options, problem):
    with pytest.raises(hotpool.HotpoolError, match=problem):
        hotpool.run_batch(records, client=client, **options, **ECHO)
    assert not list(client.files.list())
