"""Guesses at token counts: to reserve them before a request, and to charge one whose engine never told."""

import re

from msgspec import Raw

from hotpool_core.errors import ApiError
from hotpool_gateway.inference.body import Body
from hotpool_gateway.inference.call import CLIENT_LEFT, Call
from hotpool_gateway.inference.dialects import Usage
from hotpool_gateway.routing.upstream import Urgency

_BYTES_PER_TOKEN = 4
_TOKENS_PER_MEDIUM = 1000
_UNSTATED_OUTPUT = 64
_TOKENS_PER_SECOND = 20
_SIZE_THE_OUTPUT = frozenset({"max_tokens", "max_completion_tokens", "max_output_tokens", "n", "best_of", "prompt"})
_MANY_PROMPTS = re.compile(rb'\[\s*["\[]')
_MEDIUM = re.compile(rb'(?:;base64,|"data":\s*")[A-Za-z0-9+/=\\]{4000,}')


def input_tokens(body: Body) -> int:
    if not body.mentions(b"base64"):
        return len(body.raw) // _BYTES_PER_TOKEN
    media = [found.end() - found.start() for found in _MEDIUM.finditer(body.raw)]
    return (len(body.raw) - sum(media)) // _BYTES_PER_TOKEN + len(media) * _TOKENS_PER_MEDIUM


def reservation(call: Call) -> int:
    return input_tokens(call.body) + _most_output(call) if call.dialect.uses_model else 0


def _most_output(call: Call, unstated: float = _UNSTATED_OUTPUT) -> int:
    body = call.body
    if not call.dialect.reader:
        return 0
    if _SIZE_THE_OUTPUT.isdisjoint(body.fields):
        return int(unstated)
    stated = [body.get(name, float) for name in ("max_tokens", "max_completion_tokens", "max_output_tokens")]
    each = max((limit for limit in stated if limit and limit > 0), default=unstated)
    choices = max(1, body.get("n", float) or 1, body.get("best_of", float) or 1)
    return int(min(each * choices * _prompts(body), 1e15))


def _prompts(body: Body) -> int:
    """A list of texts, or of token lists, is many prompts. A list of token ids is one."""
    if not _MANY_PROMPTS.match(body.fields.get("prompt", b"")):
        return 1
    return len(body.get("prompt", list[Raw]) or ())


def settle_usage(call: Call) -> None:
    """Where an engine worked but gave no final count, put an estimate in its place: an event is about a token."""
    outcome = call.outcome
    # A batch's line that is stopped has no result and no usage record, and may run again.
    left = outcome.status == CLIENT_LEFT and call.urgency is not Urgency.BATCH
    worked = outcome.events or (outcome.replica and (outcome.status == 200 or left))
    if worked and call.dialect.uses_model and (outcome.usage is None or not outcome.answered):
        told = outcome.usage or Usage(input_tokens(call.body), 0)
        outcome.usage = Usage(told.input_tokens, max(told.output_tokens, _unseen_output(call) or outcome.events))
        outcome.estimated = True


def _unseen_output(call: Call) -> int:
    """A plain request has no events to count, so its time at the engine stands in for them."""
    if call.body.stream:
        return 0
    generated = int((call.outcome.duration - call.outcome.waited) * _TOKENS_PER_SECOND)
    try:
        return min(generated, _most_output(call, unstated=generated))
    except ApiError:  # a malformed `max_tokens`, which the engine was left to judge
        return generated
