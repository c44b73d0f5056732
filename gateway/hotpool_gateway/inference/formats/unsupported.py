"""Refuses the parts of a Responses request that an engine would accept, and then ignore."""

from typing import Any

from hotpool_core.errors import ApiError
from hotpool_core.settings import Model
from hotpool_gateway.inference.formats.body import Body

_VLLMS_OWN_TOOLS = ("web_search_preview", "code_interpreter", "container")  # with `--tool-server`
_TOOLS = ("function", "namespace", "custom")
_ADVICE = {
    "prompt": "Send the text in `instructions` or `input`.",
    "context_management": "Shorten the history yourself, or set `truncation` to `auto`.",
    "moderation": "This service runs no moderation.",
    # These belong to chat completions.
    "max_tokens": "Use `max_output_tokens`.",
    "max_completion_tokens": "Use `max_output_tokens`.",
    "response_format": "Use `text.format`.",
    "reasoning_effort": "Use `reasoning.effort`.",
    "logprobs": "Put `message.output_text.logprobs` in `include`.",
}
_LONGEST_METADATA = 64 << 10
_FOR_OTHER_SERVERS = ("authorization", "headers", "connector_id", "tunnel_id")


def refuse_unsupported(body: Body, model: Model | None) -> None:
    for name, advice in _ADVICE.items():
        if name in body.fields and body.get(name, object) not in (None, False, "", [], {}):
            raise _refusal(f"`{name}` is not supported in a response. {advice}", name)
    if len(body.fields.get("metadata", b"")) > _LONGEST_METADATA:  # it comes back in the reply, and is stored
        raise ApiError(400, f"`metadata` may have at most {_LONGEST_METADATA:,} bytes.", param="metadata")
    if body.get("n", float) not in (None, 1):
        raise _refusal("`n` is not supported in a response. Send a request for each answer.", "n")
    if body.get("top_logprobs", float) and "message.output_text.logprobs" not in (body.get("include", list[str]) or ()):
        raise _refusal("`top_logprobs` needs `message.output_text.logprobs` in `include`.", "top_logprobs")
    for tool in body.get("tools", list[dict[str, Any]]) or ():
        _check_tool(tool, model)
    choice = body.get("tool_choice", object)
    if isinstance(choice, dict) and (kind := str(choice.get("type"))[:100]) not in ("function", "custom", "mcp"):
        message = f"A `tool_choice` of type `{kind}` is not supported. Offer only the tools that may be called."
        raise _refusal(message, "tool_choice")


def _check_tool(tool: dict[str, Any], model: Model | None) -> None:
    kind = str(tool.get("type"))[:100]
    if kind == "mcp":
        if given := next(filter(tool.get, _FOR_OTHER_SERVERS), None):
            message = f"This service calls only its own tool servers, with its own credentials. Remove `{given}`."
            raise _refusal(message, "tools")
    elif kind == "namespace" and isinstance(members := tool.get("tools"), list):
        if any(isinstance(member, dict) and member.get("type") != "function" for member in members):
            raise _refusal("A `namespace` may hold only functions. Offer other tools outside it.", "tools")
    elif kind not in _TOOLS and not (kind in _VLLMS_OWN_TOOLS and model and "--tool-server" in " ".join(model.args)):
        message = f"This service runs no `{kind}` tool. Remove it, or offer a `function` that your program runs."
        raise _refusal(message, "tools")


def _refusal(message: str, param: str) -> ApiError:
    return ApiError(400, message, param=param, code="unsupported_parameter")
