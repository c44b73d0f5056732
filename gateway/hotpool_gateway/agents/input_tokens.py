"""Counts a response's input with the engine's tokenizer, as the chat that the engine would make of it."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from hotpool_core.errors import ApiError
from hotpool_gateway.agents.transcript import Json, as_object
from hotpool_gateway.inference.admit import Inference
from hotpool_gateway.inference.call import Call, Listener, Reply
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import DIALECTS
from hotpool_speculation.calls import as_messages, text_of

_TEXTS = ("input_text", "output_text", "text", "refusal", "reasoning_text")
_TOLD = ("message", "function_call_output")


async def count(call: Call, items: Sequence[Json], inference: Inference, client: Listener) -> Reply:
    body, messages = call.body, _as_chat(items)
    parts = (part for item in items for name in ("content", "output") for part in _listed(item.get(name)))
    tools = body.get("tools", list[Json]) or []
    if any(part.get("type") not in _TEXTS for part in parts) or any(tool.get("type") != "function" for tool in tools):
        raise ApiError(400, "Only text and function tools can be counted.", param="input", code="unsupported_parameter")
    instructions = body.get("instructions", str)
    fields = {
        "model": body.model,
        "messages": [*([{"role": "system", "content": instructions}] if instructions else []), *messages],
        "tools": [{"type": "function", "function": _without_type(tool)} for tool in tools] or None,
        "chat_template_kwargs": body.fields.get("chat_template_kwargs"),
    }
    reply = await inference.run(
        replace(call, dialect=DIALECTS["/tokenize"], body=Body(msgspec.json.encode(fields))), client
    )
    if not isinstance(counted := as_object(reply.body).get("count"), int):
        raise ApiError(502, "This model's engine does not count tokens as vLLM does.", code="upstream_error")
    return Reply(msgspec.json.encode({"object": "response.input_tokens", "input_tokens": counted}))


def _as_chat(items: Sequence[Json]) -> list[Json]:
    """What the model is told stays in its parts, since the engine or the chat template decides what joins them."""
    messages = as_messages(items)
    told = (item for item in items if (item.get("type") or "message") in _TOLD and item.get("role") != "assistant")
    for message, item in zip((each for each in messages if each["role"] != "assistant"), told, strict=False):
        if parts := _listed(item.get("content") or item.get("output")):
            message["content"] = [{"type": "text", "text": text_of([part])} for part in parts]
    return messages


def _listed(content: object) -> list[Json]:
    return [part for part in content if isinstance(part, dict)] if isinstance(content, list) else []


def _without_type(tool: Json) -> Json:
    return {name: value for name, value in tool.items() if name != "type"}
