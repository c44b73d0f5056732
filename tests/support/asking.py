"""One question in each of four ways, with its outcome in one shape."""

from dataclasses import dataclass

import pytest

from tests.support.lab import QUESTION

each_way = pytest.mark.parametrize("way", ["chat", "chat stream", "responses", "responses stream"])


@dataclass
class Outcome:
    text: str
    calls: list  # the names of those left to the client
    tool_outputs: list
    input_tokens: int
    model: str


def ask(client, way, model, turns, tools=(), limit=None, **options):
    """Streams are put together by the SDK's own helpers."""
    functions = [{"name": name, "parameters": {"type": "object"}, "strict": False} for name in tools]
    options |= {"model": model, "extra_body": {"script": turns if isinstance(turns, dict) else {"turns": turns}}}
    if way.startswith("chat"):
        options |= {"tools": [{"type": "function", "function": f} for f in functions]} if tools else {}
        options |= {"messages": QUESTION} | ({"max_tokens": limit} if limit else {})
        if way == "chat":
            reply = client.chat.completions.create(**options)
            consumed = reply.to_dict().get("tool_turns", [])
        else:
            with client.chat.completions.stream(**options, stream_options={"include_usage": True}) as stream:
                chunks = [event.chunk.to_dict() for event in stream if event.type == "chunk"]
                reply, consumed = (
                    stream.current_completion_snapshot,
                    [m for chunk in chunks for m in chunk.get("tool_turns", [])],
                )
        message = reply.choices[0].message
        assert message.role == "assistant"
        text, calls, tokens = (
            message.content,
            [call.function.name for call in message.tool_calls or ()],
            reply.usage.prompt_tokens,
        )
    else:
        options |= {"input": QUESTION, "tools": [{"type": "function", **f} for f in functions]}
        options |= {"max_output_tokens": limit} if limit else {}
        if way == "responses":
            reply = client.responses.create(**options)
        else:
            with client.responses.stream(**options) as stream:
                events = list(stream)
            reply = events[-1].response
            added = [event.output_index for event in events if event.type == "response.output_item.added"]
            assert (added, events[0].response.id) == (list(range(len(reply.output))), reply.id)
        text, calls = reply.output_text, [item.name for item in reply.output if item.type == "function_call"]
        consumed, tokens = reply.to_dict(warnings=False).get("tool_turns", []), reply.usage.input_tokens
    return Outcome(text or "", calls, [m["content"] for m in consumed if m["role"] == "tool"], tokens, reply.model)
