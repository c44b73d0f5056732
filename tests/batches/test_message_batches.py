"""Anthropic's Message Batches, through its SDK."""

import anthropic
import pytest

from tests.support.lab import ANSWER, QUESTION
from tests.support.waiting import eventually


@pytest.fixture(scope="module")
def batches(module_lab):
    gateway = module_lab.serve(models={"m": {"urls": [module_lab.engine().url]}})
    options = {"api_key": gateway.key, "max_retries": 0, "_strict_response_validation": True}
    with anthropic.Anthropic(base_url=gateway.url, **options) as client:
        yield client.messages.batches


def request(custom_id, model="m", **script):
    return {"custom_id": custom_id, "params": {"model": model, "max_tokens": 9, "messages": QUESTION, "script": script}}


def ended(batches, batch):
    return eventually(lambda: (now := batches.retrieve(batch.id)).processing_status == "ended" and now)


def test_each_request_has_one_result_and_the_batch_can_be_deleted(batches):
    batch = batches.create(requests=[request("good"), request("bad", status=400, body='{"error": {"message": "No."}}')])
    assert (batch.processing_status, batch.request_counts.processing, batch.results_url) == ("in_progress", 2, None)
    counts = ended(batches, batch).request_counts
    good, bad = batches.results(batch.id)
    assert (counts.succeeded, counts.errored, good.result.message.content[0].text) == (1, 1, ANSWER)
    assert (bad.custom_id, bad.result.error.error.type) == ("bad", "invalid_request_error")
    assert batches.delete(batch.id).type == "message_batch_deleted"
    with pytest.raises(anthropic.NotFoundError):
        batches.retrieve(batch.id)


def test_what_a_cancelled_batch_has_not_run_is_canceled(batches):
    first, second = (batches.create(requests=[request(name, gate="never")]) for name in "ab")
    with pytest.raises(anthropic.BadRequestError, match="has not ended"):
        batches.delete(first.id)
    assert [each.id for each in batches.list(limit=1)][:2] == [second.id, first.id]
    assert [each.id for each in batches.list(before_id=first.id)] == [second.id]
    for batch, name in ((second, "b"), (first, "a")):
        batches.cancel(batch.id)
        assert ended(batches, batch).request_counts.canceled == 1
        assert [(each.custom_id, each.result.type) for each in batches.results(batch.id)] == [(name, "canceled")]


@pytest.mark.parametrize(
    ("requests", "words"),
    [
        ([], "from 1 to"),
        ([request("a"), request("a")], "already used on requests.0"),
        ([request("a", "n")], "does not exist"),
    ],
)
def test_a_bad_batch_is_refused_at_once_and_leaves_no_file(batches, module_lab, requests, words):
    before = set(module_lab.folder.glob("state/files/*"))
    with pytest.raises(anthropic.APIStatusError, match=words):
        batches.create(requests=requests)
    assert set(module_lab.folder.glob("state/files/*")) <= before
