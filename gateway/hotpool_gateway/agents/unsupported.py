"""Refuses the parts of a Responses request that an engine would accept, and then ignore."""

from collections.abc import Collection

from hotpool_core.errors import ApiError
from hotpool_gateway.agents.weaver import Json
from hotpool_gateway.inference.body import Body

ENGINES_OWN_TOOLS = ("web_search_preview", "code_interpreter", "container")  # vLLM's, with `--tool-server`

_TOOLS = ("function", "namespace", "custom", "mcp")
_ADVICE = {
    "conversation": "Use `previous_response_id`, or send the history in `input`.",
    "prompt": "Send the text in `instructions` or `input`.",
    "background": "Stream the response, or use a batch.",
    "context_management": "Shorten the history yourself, or set `truncation` to `auto`.",
    "moderation": "This service runs no moderation.",
    # These belong to chat completions.
    "max_tokens": "Use `max_output_tokens`.",
    "max_completion_tokens": "Use `max_output_tokens`.",
    "response_format": "Use `text.format`.",
    "reasoning_effort": "Use `reasoning.effort`.",
    "logprobs": "Put `message.output_text.logprobs` in `include`.",
}
_FOR_OTHER_SERVERS = ("authorization", "headers", "connector_id", "tunnel_id")


def refuse_unsupported(body: Body, engines_tools: Collection[str]) -> None:
    for name, advice in _ADVICE.items():
        if name in body.fields and body.get(name, object) not in (None, False, "", [], {}):
            raise _refusal(f"`{name}` is not supported in a response. {advice}", name)
    if body.get("n", float) not in (None, 1):
        raise _refusal("`n` is not supported in a response. Send a request for each answer.", "n")
    if body.get("top_logprobs", float) and "message.output_text.logprobs" not in (body.get("include", list[str]) or ()):
        raise _refusal("`top_logprobs` needs `message.output_text.logprobs` in `include`.", "top_logprobs")
    for tool in body.get("tools", list[Json]) or ():
        if (kind := str(tool.get("type"))[:100]) not in _TOOLS and kind not in engines_tools:
            message = f"This service runs no `{kind}` tool. Remove it, or offer a `function` that your program runs."
            raise _refusal(message, "tools")
        if kind == "mcp" and (given := next(filter(tool.get, _FOR_OTHER_SERVERS), None)):
            message = f"This service calls only its own tool servers, with its own credentials. Remove `{given}`."
            raise _refusal(message, "tools")
    choice = body.get("tool_choice", object)
    if isinstance(choice, dict) and (kind := str(choice.get("type"))[:100]) not in ("function", "custom"):
        message = f"A `tool_choice` of type `{kind}` is not supported. Offer only the tools that may be called."
        raise _refusal(message, "tool_choice")


def _refusal(message: str, param: str) -> ApiError:
    return ApiError(400, message, param=param, code="unsupported_parameter")
