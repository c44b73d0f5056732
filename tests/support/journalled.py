"""Scripted answers that carry a journal, by the same code as vLLM's do. Only the tokens' source is a stand-in."""

import random
import re
import uuid
from collections import defaultdict

from hotpool_endpoints.vllm_hooks.answer import Answer
from hotpool_endpoints.vllm_hooks.journal import Diverged, Journal

_FIRST_ID = 150_000  # as long as the ids of today's vocabularies


async def answer_with_journal(scripted, earlier, send, generate, *, streams, exact=True):
    """`send` takes ASGI messages. `generate(n)` is awaited for the n-th token, unless that is replayed."""
    answer = Answer(journal := Journal(earlier), send, lambda: False)
    before, tokens, after = scripted.stream()
    anew = _made_up_anew()

    async def begin(content_type):
        await answer.send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", content_type)]})

    async def write(body, *, more=True):
        await answer.send({"type": "http.response.body", "body": anew(body), "more_body": more})

    if not exact:
        journal.give_up()
    try:
        if streams:
            await begin(b"text/event-stream; charset=utf-8")
            await write(b"".join(before))
        for number, event in enumerate(tokens):
            if number < len(journal.earlier_steps):
                assert journal.earlier_steps[number] == [_FIRST_ID + number]
            else:
                await generate(number)
                journal.add_step([_FIRST_ID + number])
            if streams:
                await write(event)
            elif exact:
                await answer.report()
        if not streams:
            await begin(b"application/json")
        await write(b"".join(after) if streams else scripted.plain(), more=False)
    except Diverged:
        await answer.refuse()


def _made_up_anew():
    """Each run has ids and a time of its own."""
    ids, moment = defaultdict(lambda: uuid.uuid4().hex[:16].encode()), b"%d" % random.randrange(10**9, 2 * 10**9)

    def anew(text):
        text = re.sub(rb'(?<=[-_])[0-9a-f]{16}(?=")', lambda found: ids[found[0]], text)
        return re.sub(rb'("created(?:_at)?":)\d+', lambda found: found[1] + moment, text)

    return anew
