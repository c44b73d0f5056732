"""Batches through the stock SDK."""

import json

from tests.support.lab import QUESTION
from tests.support.waiting import eventually

CHAT = "/v1/chat/completions"


def request(custom_id, model="m", url=CHAT, **body):
    body = {"messages": QUESTION} | body if url == CHAT else body
    return {"custom_id": custom_id, "method": "POST", "url": url, "body": {"model": model, **body}}


def echo(number, **script):
    """A request whose answer is its own id."""
    return request(str(number), script={"tokens": [str(number)], **script})


def jsonl(*lines):
    return "".join(json.dumps(line, ensure_ascii=False) + "\n" for line in lines).encode()


def submit(client, content, endpoint=CHAT, window="24h", **options):
    file = client.files.create(
        file=("in.jsonl", content if isinstance(content, bytes) else jsonl(*content)), purpose="batch"
    )
    return client.batches.create(input_file_id=file.id, endpoint=endpoint, completion_window=window, **options)


def until(client, batch, condition, timeout=60):
    return eventually(lambda: condition(now := client.batches.retrieve(batch.id)) and now, timeout)


def ended(client, batch, timeout=60):
    return until(client, batch, lambda now: now.status in ("completed", "failed", "expired", "cancelled"), timeout)


def lines_of(client, file_id):
    return [json.loads(line) for line in client.files.content(file_id).content.splitlines()] if file_id else []


def answers(client, batch):
    """Each good line's id and text, in the file's order."""
    lines = lines_of(client, batch.output_file_id)
    return [(line["custom_id"], line["response"]["body"]["choices"][0]["message"]["content"]) for line in lines]


def errors(client, batch):
    return [(line["custom_id"], line["error"]["code"]) for line in lines_of(client, batch.error_file_id)]


def echoes(numbers):
    return [(str(number), str(number)) for number in numbers]
