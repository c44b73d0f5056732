"""The gateway's calls as a client sees them in a response, and as the model must see them when they come back."""

from collections.abc import Iterator, Mapping, Sequence

from hotpool_core.errors import ApiError
from hotpool_gateway.agents.transcript import Json, Origin
from hotpool_speculation.calls import as_output, text_of
from hotpool_speculation.speculator import ToolResult


def mcp_call(call: Json, origin: Origin, result: ToolResult) -> Json:
    item = {"type": "mcp_call", "id": f"mcp_{call.get('call_id')}", "arguments": str(call.get("arguments"))}
    item |= {"server_label": origin.label, "name": origin.name}
    if not result.failed:
        return item | {"status": "completed", "output": result.text, "error": None}
    error = {"type": "mcp_tool_execution_error", "content": [{"type": "text", "text": result.text}]}
    return item | {"status": "failed", "output": None, "error": error}


def events_of(item: Json) -> list[Json]:
    """A finished call, as OpenAI streams one. Some clients put it together from these."""
    begun = item | {"arguments": "", "status": "in_progress", "output": None, "error": None}
    own, arguments = {"item_id": item["id"]}, item["arguments"]
    return [
        {"type": "response.output_item.added", "item": begun},
        {"type": "response.mcp_call.in_progress", **own},
        {"type": "response.mcp_call_arguments.delta", **own, "delta": arguments},
        {"type": "response.mcp_call_arguments.done", **own, "arguments": arguments},
        {"type": f"response.mcp_call.{item['status']}", **own},
        {"type": "response.output_item.done", "item": item},
    ]


def for_the_model(given: Sequence[Json], origins: Mapping[str, Origin]) -> list[Json]:
    """`mcp_call` items and `tool_turns` become function calls: once, if a client sends both."""
    names = {origin: name for name, origin in origins.items()}
    replayed = {_call_id(item) for item in given if item.get("type") == "mcp_call"}
    items: list[Json] = []
    for item in given:
        if item.get("type") == "mcp_call":
            name = str(item.get("name"))
            name = names.get(Origin(str(item.get("server_label")), name), name)
            items += [_call(_call_id(item), name, item.get("arguments")), _output(_call_id(item), _told(item))]
        elif item.get("role") == "tool" or item.get("tool_calls"):
            items += [each for each in _from_chat(item) if str(each.get("call_id")) not in replayed]
        elif item.get("type") != "mcp_list_tools":
            items.append(item)
    return items


def _from_chat(message: Json) -> Iterator[Json]:
    if message.get("role") == "tool":
        yield _output(message.get("tool_call_id"), text_of(message.get("content")))
        return
    if text := text_of(message.get("content")):
        yield {"role": "assistant", "content": text}
    for call in message["tool_calls"] if isinstance(message["tool_calls"], list) else [message["tool_calls"]]:
        if isinstance(call, dict) and isinstance(function := call.get("function"), dict):
            yield _call(call.get("id"), function.get("name"), function.get("arguments"))
        else:
            raise ApiError(400, "Each of `tool_calls` needs a `function`.", param="input", code="invalid_value")


def _told(item: Json) -> str:
    """Some SDKs keep an error as a string."""
    if not (error := item.get("error")):
        return text_of(item.get("output"))
    return (text_of(error.get("content")) if isinstance(error, dict) else "") or as_output(error)


def _call_id(item: Json) -> str:
    return str(item.get("id")).removeprefix("mcp_")


def _call(call_id: object, name: object, arguments: object) -> Json:
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def _output(call_id: object, text: str) -> Json:
    return {"type": "function_call_output", "call_id": call_id, "output": text}
