"""Where the SDKs' protocols differ in what all routes have: errors and pages."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field
from starlette.types import Scope

from hotpool_core.errors import ApiError
from hotpool_core.settings.agents import MCP_ROUTE

Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], Field(max_length=16)
]


def is_anthropic(scope: Scope) -> bool:
    return scope["path"].startswith("/v1/messages") or any(name == b"anthropic-version" for name, _ in scope["headers"])


def error_body(scope: Scope, error: ApiError) -> dict[str, Any]:
    if scope["path"].startswith(MCP_ROUTE):  # JSON-RPC, whose codes of its own are all negative
        return {"jsonrpc": "2.0", "id": None, "error": {"code": error.status, "message": error.message}}
    return error.anthropic() if is_anthropic(scope) else error.openai()


def openai_page(items: Sequence[dict[str, Any]], limit: int) -> dict[str, Any]:
    """`items` has more than `limit` if there is another page."""
    shown = items[:limit]
    first, last = (shown[0]["id"], shown[-1]["id"]) if shown else ("", "")
    return {"object": "list", "data": shown, "first_id": first, "last_id": last, "has_more": len(items) > limit}


def anthropic_page(items: Sequence[dict[str, Any]], limit: int, *, backwards: bool) -> dict[str, Any]:
    """`items` lead away from the cursor."""
    shown = items[:limit][:: -1 if backwards else 1]
    first, last = (shown[0]["id"], shown[-1]["id"]) if shown else (None, None)
    return {"data": shown, "first_id": first, "last_id": last, "has_more": len(items) > limit}
