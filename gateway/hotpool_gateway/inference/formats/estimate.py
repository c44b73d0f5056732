"""Guesses at token counts: to reserve them before a request, and to charge one whose engine never told."""

import re

from msgspec import Raw

from hotpool_core.errors import ApiError
from hotpool_gateway.accounting.limits.limit import Tokens
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import Dialect

_BYTES_PER_TOKEN = 4
_TOKENS_PER_MEDIUM = 1000
_UNSTATED_OUTPUT = 64
_LONG_ANSWER = 16_384  # allowed for even where the model's context is shorter, or unknown
_TOKENS_PER_SECOND = 20
_MOST_AT_ONCE = 256  # answers that an engine writes side by side
_ABSURD = 1e9
_SIZE_THE_OUTPUT = frozenset({"max_tokens", "max_completion_tokens", "max_output_tokens", "n", "best_of", "prompt"})
_MANY_PROMPTS = re.compile(rb'\[\s*["\[]')


def input_tokens(body: Body) -> int:
    return (len(body.raw) - sum(body.media)) // _BYTES_PER_TOKEN + len(body.media) * _TOKENS_PER_MEDIUM


def reservation(body: Body, dialect: Dialect, context_length: int | None) -> Tokens:
    given = input_tokens(body) if dialect.uses_model and not dialect.by_time else 0
    if not dialect.generates:
        return Tokens(given, given, given)
    stated, answers = _answers(body)
    likely, most = (stated, stated) if stated else (_UNSTATED_OUTPUT, max(context_length or 0, _LONG_ANSWER))
    return Tokens(given + likely * answers, given + likely + most * (answers - 1), given + most * answers)


def _answers(body: Body) -> tuple[int | None, int]:
    """The longest that each may be, if the request says, and how many there are."""
    if _SIZE_THE_OUTPUT.isdisjoint(body.fields):
        return None, 1
    stated = [body.get(name, float) or 0 for name in ("max_tokens", "max_completion_tokens", "max_output_tokens")]
    choices = max(1, body.get("n", float) or 1, body.get("best_of", float) or 1)
    return int(min(max(0, *stated), _ABSURD)) or None, int(min(choices * _prompts(body), _ABSURD))


def _prompts(body: Body) -> int:
    """A list of texts, or of token lists, is many prompts. A list of token ids is one."""
    if not _MANY_PROMPTS.match(body.fields.get("prompt", b"")):
        return 1
    return len(body.get("prompt", list[Raw]) or ())


def unseen_output(body: Body, dialect: Dialect, seconds: float) -> int:
    """A plain request has no events to count, so its time at the engine stands in for them."""
    generated = int(seconds * _TOKENS_PER_SECOND) if dialect.reader else 0
    try:
        stated, answers = _answers(body)
    except ApiError:  # a malformed `max_tokens`, which the engine was left to judge
        return generated
    return min(generated, stated or generated) * min(answers, _MOST_AT_ONCE)
