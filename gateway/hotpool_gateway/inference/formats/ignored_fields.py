"""The fields that `transformers serve` takes and then ignores, so that its answer is not the one asked for.

Labels and hints that leave the answer as it is, such as `user` and `service_tier`, pass.
"""

from collections.abc import Callable
from typing import Any

from hotpool_core.errors import ApiError
from hotpool_gateway.inference.formats.body import Body

# Whether a value, which is not null, asks for something.
_Asks = Callable[[Any], object]


def _other_than(*harmless: object) -> _Asks:
    return lambda value: value not in harmless


def _its(key: str, asks: _Asks) -> _Asks:
    return lambda value: isinstance(value, dict) and value.get(key) is not None and asks(value[key])


_SEVERAL, _A_FORMAT, _ANYTHING = _other_than(1), _its("type", _other_than("text")), _other_than()
_TOOL_USE: dict[str, _Asks] = {"tool_choice": _other_than("auto", "none"), "parallel_tool_calls": _other_than(True)}
_IGNORED: dict[str, dict[str, _Asks]] = {
    "/v1/chat/completions": {
        "response_format": _A_FORMAT,
        "n": _SEVERAL,
        **_TOOL_USE,
        **dict.fromkeys(("logprobs", "top_logprobs", "presence_penalty", "functions", "audio"), bool),
        "function_call": _other_than("auto", "none"),
        "modalities": _other_than(["text"], []),
        **dict.fromkeys(("reasoning_effort", "web_search_options"), _ANYTHING),
    },
    "/v1/completions": {
        **dict.fromkeys(("n", "best_of"), _SEVERAL),
        **dict.fromkeys(("echo", "presence_penalty", "logit_bias"), bool),
        "logprobs": _ANYTHING,
    },
    "/v1/responses": {
        "text": _its("format", _A_FORMAT),
        **_TOOL_USE,
        **dict.fromkeys(("top_logprobs", "prompt"), bool),
        "include": lambda value: isinstance(value, list) and "message.output_text.logprobs" in value,
        "reasoning": _its("effort", _ANYTHING),
    },
}


def refusal(path: str, body: Body, model: str) -> ApiError | None:
    for name, asks in _IGNORED.get(path, {}).items():
        if (value := body.get(name, object)) is None or not asks(value):
            continue
        if name != "parallel_tool_calls" or _offers_tools(body):
            message = (
                f"{model} runs on `transformers serve`, which would ignore this `{name}`. "
                "Leave it out, or use a model that runs on vLLM."
            )
            return ApiError(400, message, param=name, code="unsupported_parameter")
    return None


def substitutes(body: Body) -> dict[str, Any]:
    """Fields that get the same from it another way: a model that is shown no tools calls none."""
    return {"tools": None} if "tools" in body.fields and not _offers_tools(body) else {}


def _offers_tools(body: Body) -> bool:
    return bool(body.get("tools", list)) and body.get("tool_choice", object) != "none"
