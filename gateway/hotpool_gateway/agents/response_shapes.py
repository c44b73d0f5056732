"""Makes an engine's responses valid, by OpenAI's schema and by Open Responses'. Where those differ, OpenAI's holds.

Engines leave out fields that are required, and put null into some that may only be left out.
"""

import time
from typing import Any

from hotpool_gateway.agents.transcript import Json
from hotpool_gateway.inference.formats.body import Body

# What a response has where neither its engine nor its request says.
_OF_THE_REQUEST: Json = {
    **dict.fromkeys(("instructions", "reasoning", "max_output_tokens", "max_tool_calls")),
    **dict.fromkeys(("safety_identifier", "prompt_cache_key")),
    **dict.fromkeys(("temperature", "top_p"), 1),
    **dict.fromkeys(("presence_penalty", "frequency_penalty", "top_logprobs"), 0),
    "metadata": {},
    "text": {},
    "tools": [],
    "tool_choice": "auto",
    "parallel_tool_calls": True,
    "truncation": "disabled",
    "service_tier": "auto",
}
_OF_THE_ANSWER: Json = dict.fromkeys(("error", "incomplete_details", "usage", "completed_at"))
_OF_A_FUNCTION: Json = dict.fromkeys(("description", "parameters", "strict"))


def valid_response(given: Json, request: Body) -> Json:
    response = _OF_THE_ANSWER | _without_nulls(given) | {"previous_response_id": given.get("previous_response_id")}
    for name, default in _OF_THE_REQUEST.items():
        if name not in response:
            response[name] = default if (asked := request.get(name, object)) is None else asked
    if response.get("status") == "completed":
        response["completed_at"] = response["completed_at"] or int(time.time())
    if isinstance(response["reasoning"], dict):
        response["reasoning"] = {"effort": None, "summary": None} | _without_nulls(response["reasoning"])
    if response["usage"]:
        response["usage"] = _valid_usage(response["usage"])
    text = _without_nulls(response["text"])
    return response | {
        "created_at": int(response.get("created_at") or time.time()),
        "output": list(map(valid_item, response.get("output") or ())),
        "tools": list(map(_valid_tool, response["tools"] or ())),
        "tool_choice": _without_nulls(choice) if isinstance(choice := response["tool_choice"], dict) else choice,
        "text": text | {"format": _valid_format(_without_nulls(text.get("format")))},
    }


def valid_item(given: Json) -> Json:
    if given.get("type") == "mcp_call":
        return given
    item = _without_nulls(given)
    if isinstance(item.get("content"), list):
        item["content"] = list(map(valid_part, item["content"]))
    return item


def valid_part(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    if given.get("type") == "input_image":
        return {"detail": "auto"} | _without_nulls(given)
    return {"annotations": [], "logprobs": []} | _without_nulls(given) if given.get("type") == "output_text" else given


def valid_logprob(given: Json) -> Json:
    others = {"top_logprobs": list(map(valid_logprob, top))} if (top := given.get("top_logprobs")) else {}
    return {"bytes": list(str(given.get("token", "")).encode(errors="replace"))} | _without_nulls(given) | others


def as_listed(given: Json) -> Json:
    """A client's item in full, where it may have sent it in short."""
    item = {"type": "message", "status": "completed"} | _without_nulls(given)
    if item["type"] == "message" and isinstance(text := item.get("content"), str):
        item["content"] = [{"type": "output_text" if item.get("role") == "assistant" else "input_text", "text": text}]
    return valid_item(item)


def _valid_tool(given: Json) -> Json:
    return (_OF_A_FUNCTION if given.get("type") == "function" else {}) | _without_nulls(given)


def _valid_format(given: Json) -> Json:
    return ({"description": "", "strict": False} if given.get("type") == "json_schema" else {"type": "text"}) | given


def _valid_usage(usage: Json) -> Json:
    return usage | {
        "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0}
        | _without_nulls(usage.get("input_tokens_details")),
        "output_tokens_details": {"reasoning_tokens": 0} | _without_nulls(usage.get("output_tokens_details")),
    }


def _without_nulls(given: object) -> Json:
    return {name: value for name, value in given.items() if value is not None} if isinstance(given, dict) else {}
