"""Guesses at token counts: to reserve them before a request, and to charge one whose engine never told."""

import re

from msgspec import Raw

from hotpool_core.errors import ApiError
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import Dialect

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


def reservation(body: Body, dialect: Dialect) -> int:
    return input_tokens(body) + _most_output(body, dialect) if dialect.uses_model else 0


def _most_output(body: Body, dialect: Dialect, unstated: float = _UNSTATED_OUTPUT) -> int:
    if not dialect.reader:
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


def unseen_output(body: Body, dialect: Dialect, seconds: float) -> int:
    """A plain request has no events to count, so its time at the engine stands in for them."""
    generated = int(seconds * _TOKENS_PER_SECOND)
    try:
        return min(generated, _most_output(body, dialect, unstated=generated))
    except ApiError:  # a malformed `max_tokens`, which the engine was left to judge
        return generated
