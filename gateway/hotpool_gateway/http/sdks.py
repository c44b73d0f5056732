"""Where OpenAI's and Anthropic's APIs differ on routes that both have."""

from collections.abc import Sequence
from typing import Annotated, Any

from pydantic import Field
from starlette.types import Scope

from hotpool_core.errors import ApiError

Metadata = Annotated[
    dict[Annotated[str, Field(max_length=64)], Annotated[str, Field(max_length=512)]], Field(max_length=16)
]


def is_anthropic(scope: Scope) -> bool:
    return scope["path"].startswith("/v1/messages") or any(name == b"anthropic-version" for name, _ in scope["headers"])


def error_body(scope: Scope, error: ApiError) -> dict[str, Any]:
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
