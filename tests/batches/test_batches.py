import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from tests.support import recordings
from tests.support.batches import CHAT, answers, echo, echoes, ended, errors, jsonl, lines_of, request, submit, until
from tests.support.lab import ANSWER

CLEAN = jsonl(echo(1), request("é", script={"tokens": ["a\u2028b"]}), echo(3))


def test_results_come_in_input_order_with_counts_and_usage(gateway, client):
    lines = [echo(number, delay=0.3 if number % 7 == 0 else 0) for number in range(1500)]
    created = submit(
        client,
        lines,
        window="7d",
        metadata={"paper": "x"},
        output_expires_after={"anchor": "created_at", "seconds": 3600},
    )
    assert (created.status in ("validating", "in_progress"), created.expires_at - created.created_at) == (
        True,
        7 * 86400,
    )
    batch = ended(client, created)
    assert (batch.status, batch.model, batch.metadata, batch.error_file_id) == ("completed", "m", {"paper": "x"}, None)
    assert batch.created_at <= batch.in_progress_at <= batch.finalizing_at <= batch.completed_at
    assert batch.request_counts.to_dict() == {"total": 1500, "completed": 1500, "failed": 0}
    assert answers(client, batch) == echoes(range(1500))
    output = client.files.retrieve(batch.output_file_id)
    assert (output.purpose, output.expires_at - output.created_at) == ("batch_output", 3600)
    usage = gateway.ask(client.api_key, "GET", "/v1/usage").json()
    assert (usage["requests"], usage["input_tokens"]) == (1500, batch.usage.input_tokens) == (1500, 1500 * 37)


@pytest.mark.parametrize(
    ("url", "body", "answer_in", "answer"),
    [
        ("/v1/completions", {"prompt": "Hi", "stream": True}, lambda reply: reply["choices"][0]["text"], ANSWER),
        ("/v1/embeddings", {"input": "Hi"}, lambda reply: reply["data"][0]["embedding"], recordings.EMBEDDING),
        ("/v1/responses", {"input": "Hi"}, lambda reply: reply["output"][0]["content"][0]["text"], ANSWER),
    ],
)
def test_each_line_is_answered_by_its_own_model_on_each_other_endpoint(client, url, body, answer_in, answer):
    batch = ended(client, submit(client, [request(model, model, url, **body) for model in ("alias", "other")], url))
    replies = {line["custom_id"]: line["response"]["body"] for line in lines_of(client, batch.output_file_id)}
    assert {name: (reply["model"], answer_in(reply)) for name, reply in replies.items()} == {
        "alias": ("m", answer),
        "other": ("other", answer),
    }


def test_two_batches_with_the_same_ids_are_not_mixed_up(client):
    batches = [submit(client, [request(str(n), script={"tokens": [word]}) for n in range(50)]) for word in "ab"]
    for word, batch in zip("ab", batches, strict=True):
        assert answers(client, ended(client, batch)) == [(str(n), word) for n in range(50)]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.decode().encode("utf-8-sig"),
        CLEAN.decode().replace("\n", "\r\n").encode("utf-16"),
        CLEAN.decode().encode("utf-16-be"),
        b"\n" + CLEAN.replace(b"\n", b"\r\n \r\n").strip(),
        CLEAN.replace(b'"POST"', b'"post"').replace(b'_id": "1"', b'_id": 1').replace(b'_id": "3"', b'_id": 3.0'),
        gzip.compress(CLEAN),
    ],
    ids=["bom", "powershell", "no mark", "blank lines", "typed by hand", "gzip"],
)
def test_a_file_gives_the_same_results_however_it_was_saved(client, content):
    assert answers(client, ended(client, submit(client, content))) == [("1", "1"), ("é", "a\u2028b"), ("3", "3")]


def test_validation_names_each_line_before_any_runs(gateway, client):
    before = len(gateway.lab.journal("request"))
    content = jsonl(echo(1)) + b'\n{"custom_id": \n'
    content += jsonl(
        echo(1), request("u", url="/v1/embeddings"), request("m", "aliaz"), request("c", "closed"), {"body": {}}
    )
    batch = ended(client, submit(client, content))
    assert (batch.status, batch.failed_at is not None, batch.output_file_id) == ("failed", True, None)
    assert [(error.line, error.code) for error in batch.errors.data] == [
        (3, "invalid_json_line"),
        (4, "duplicate_custom_id"),
        (5, "invalid_url"),
        (6, "model_not_found"),
        (7, "model_not_found"),
        (8, "invalid_custom_id"),
    ]
    assert batch.errors.data[1].message == "Line 4: The id `1` is already used on line 1."
    assert len(gateway.lab.journal("request")) == before


@pytest.mark.parametrize(
    ("content", "problem"),
    [
        (json.dumps([echo(1), echo(2)], indent=2).encode(), "JSON array"),
        (json.dumps(echo(1), indent=2).encode(), "on one line"),
        (b"PK\x03\x04\x14\x00", "Excel workbook"),
        (CLEAN.replace("é".encode(), b"\xe9"), "Line 2: This is not UTF-8"),
        (gzip.compress(CLEAN)[:-12], "cut short"),
        (b"\n\n", "no requests"),
        (jsonl(*map(echo, range(2001))), "over 2,000 lines"),
        (gzip.compress(b" " * 1000 + b"\n" * (2 << 20)), "over 2,000 lines or 1,048,576 bytes"),
    ],
    ids=["array", "pretty", "workbook", "cp1252", "cut gzip", "empty", "too long", "unpacks too large"],
)
def test_a_file_of_the_wrong_kind_is_named_as_such(client, content, problem):
    [error] = ended(client, submit(client, content)).errors.data
    assert problem in error.message


def test_a_body_written_for_first_is_told_what_to_run(gateway):
    refused = gateway.http.post("/v1/batches", json={"input_file": "/home/me/in.jsonl", "model": "m"})
    assert (refused.status_code, "hotpool batch run" in refused.text) == (400, True)


@pytest.mark.parametrize("wrong", [{"window": "soon"}, {"window": "365d"}, {"endpoint": "/v1/moderations"}], ids=str)
def test_a_wrong_option_is_named_and_makes_no_batch(client, wrong):
    with pytest.raises(openai.BadRequestError, match=next(iter(wrong))):
        submit(client, CLEAN, **wrong)
    assert client.batches.list().data == []


def test_a_line_that_the_engine_refuses_fails_alone_and_only_its_own_faults_are_retried(gateway, client):
    too_long = {"status": 400, "body": recordings.recorded("error_context_overflow").decode()}
    lines = [
        echo(0),
        request("long", user="long", script=too_long),
        request("cut", user="cut", script={"fault": "abort", "delay": 0.2}),
        echo(3),
    ]
    batch = ended(client, submit(client, lines))
    assert (batch.status, answers(client, batch)) == ("completed", echoes([0, 3]))
    failed = lines_of(client, batch.error_file_id)
    assert [(line["custom_id"], line["response"]["status_code"]) for line in failed] == [("long", 400), ("cut", 502)]
    assert "maximum context length" in failed[0]["error"]["message"]
    tries = [entry["body"].get("user") for entry in gateway.lab.journal("request")]
    assert (tries.count("long"), tries.count("cut")) == (1, 2)


def test_what_has_finished_can_be_downloaded_while_it_runs_even_with_its_input_deleted(client, tmp_path):
    created = submit(client, [echo(0), echo(1, gate=str(tmp_path / "go")), echo(2)])
    client.files.delete(created.input_file_id)
    running = until(client, created, lambda batch: batch.request_counts.completed == 2)
    assert (running.status, answers(client, running)) == ("in_progress", echoes([0, 2]))
    assert client.files.retrieve(running.output_file_id).status == "uploaded"
    (tmp_path / "go").touch()
    assert answers(client, ended(client, created)) == echoes(range(3))


@pytest.mark.parametrize("ending", ["cancelled", pytest.param("expired", marks=pytest.mark.slow)])
def test_a_batch_that_ends_early_has_a_result_for_every_line(client, ending):
    created = submit(
        client, [echo(0), echo(1, gate="never"), echo(2)], window="24h" if ending == "cancelled" else "15s"
    )
    until(client, created, lambda batch: batch.request_counts.completed == 2)
    if ending == "cancelled":
        assert client.batches.cancel(created.id).cancelling_at
    batch = ended(client, created)
    assert (batch.status, batch.request_counts.failed) == (ending, 1)
    assert (answers(client, batch), errors(client, batch)) == (echoes([0, 2]), [("1", f"batch_{ending}")])


def test_a_finished_batch_cannot_be_cancelled(client):
    with pytest.raises(openai.BadRequestError, match="it is completed"):
        client.batches.cancel(ended(client, submit(client, CLEAN)).id)


@pytest.mark.slow
def test_batches_made_at_once_are_each_listed_once(client):
    file = client.files.create(file=jsonl(echo(1)), purpose="batch")
    with ThreadPoolExecutor(16) as threads:
        made = list(
            threads.map(
                lambda _: client.batches.create(input_file_id=file.id, endpoint=CHAT, completion_window="24h"),
                range(45),
            )
        )
    assert [batch.id for batch in client.batches.list(limit=20)] == sorted((batch.id for batch in made), reverse=True)
    assert {ended(client, batch).status for batch in made} == {"completed"}


def test_a_create_that_the_sdk_repeats_makes_one_batch(client):
    first = submit(client, [echo(1, gate="never")])
    again = {"input_file_id": first.input_file_id, "endpoint": CHAT, "completion_window": "24h"}
    assert client.batches.create(**again, extra_headers={"x-stainless-retry-count": "1"}).id == first.id
    client.batches.cancel(first.id)


def test_running_batches_count_towards_the_quota(client):
    line = request("a", padding="x" * 900_000, script={"gate": "never"})
    batches = [
        until(client, submit(client, gzip.compress(jsonl(line))), lambda now: now.status != "validating")
        for _ in range(4)
    ]
    assert [batch.status for batch in batches] == ["in_progress"] * 3 + ["failed"]
    assert "quota" in batches[3].errors.data[0].code + batches[3].errors.data[0].message
    assert [ended(client, client.batches.cancel(batch.id)).status for batch in batches[:3]] == ["cancelled"] * 3
