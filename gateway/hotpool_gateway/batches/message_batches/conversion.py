"""Turns the body of Anthropic's request into OpenAI's JSON Lines."""

import hashlib
import mmap
from contextlib import closing
from pathlib import Path

import msgspec
from msgspec import Raw

from hotpool_core.batch_format import BadLine, SeenIds, parse_request
from hotpool_gateway.batches.apart import as_that_process
from hotpool_gateway.batches.disk import AtomicFile

MOST_REQUESTS, LARGEST = 100_000, 256 << 20  # as at Anthropic
_MOST_MODELS = 100


class Order(msgspec.Struct):
    source: str
    target: str
    max_lines: int
    max_line: int


class Converted(msgspec.Struct):
    problem: str | None = None
    count: int = 0
    models: set[str] = set()
    digest: str = ""


class _Request(msgspec.Struct):
    custom_id: str
    params: Raw


class _Body(msgspec.Struct):
    requests: list[_Request]


def convert(order: Order) -> Converted:
    with Path(order.source).open("rb") as file:
        body = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    try:
        requests = msgspec.json.decode(body, type=_Body).requests
    except (ValueError, RecursionError) as error:
        return Converted(f"The body must be JSON with `requests`, each with `custom_id` and `params`: {error}.")
    most = min(order.max_lines, MOST_REQUESTS)
    if not 0 < len(requests) <= most:
        return Converted(f"`requests` must have from 1 to {most:,} entries.")
    done = Converted(count=len(requests), digest=hashlib.sha256(body).hexdigest()[:32])
    with AtomicFile(Path(order.target)) as output, closing(SeenIds()) as ids:
        for number, request in enumerate(requests):
            try:
                output.write(_line(request, f"requests.{number}", order.max_line, ids, done.models))
            except (BadLine, ValueError, RecursionError) as bad:
                return Converted(f"requests.{number}: {str(bad).replace('`body', '`params')}")
        output.finish()
    return done


def _line(request: _Request, place: str, longest: int, ids: SeenIds, models: set[str]) -> bytes:
    params = Raw(msgspec.json.format(request.params, indent=-1))
    line = msgspec.json.encode(
        {"custom_id": request.custom_id, "method": "POST", "url": "/v1/messages", "body": params}
    )
    if len(line) >= longest:
        raise BadLine("too_large", f"It is over {longest:,} bytes.")
    ids.add(request.custom_id, place)
    if not (model := parse_request(line.decode()).model):
        raise BadLine("missing_model", "`params.model` is required.")
    models.add(model[:201])
    if len(models) > _MOST_MODELS:
        raise BadLine("too_large", f"The batch names over {_MOST_MODELS} models.")
    return line + b"\n"


if __name__ == "__main__":
    as_that_process(convert, Order)
