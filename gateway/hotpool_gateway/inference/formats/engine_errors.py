"""Turns an engine's error, in any of the shapes that engines use, into ours."""

from collections.abc import Mapping
from typing import Any

import msgspec

from hotpool_core.errors import ApiError

_MESSAGE_LENGTH = 4000


def engine_error(body: bytes, status: int | None = None, headers: Mapping[str, str] | None = None) -> ApiError:
    """`status` is absent for an error inside a 200, where an integer `code` stands in for it."""
    detail = _detail(body)
    code, param, message = detail.get("code"), detail.get("param"), detail.get("message") or detail.get("detail")
    if status is None:
        status = code if isinstance(code, int) and 400 <= code < 600 else 502
    if status in (401, 403) or not 400 <= status < 600:
        # Passed on, a 401 would tell the client that its own key is wrong.
        return ApiError(502, f"The model's server refused the gateway with status {status}.", code="upstream_error")
    if status in (404, 405) and detail.keys() == {"detail"}:
        message = "This model's engine does not serve this route."
    if not isinstance(message, str):
        message = msgspec.json.encode(message).decode() if message else f"The engine answered with status {status}."
    return ApiError(
        status,
        message[:_MESSAGE_LENGTH],
        code=code if isinstance(code, str) else None,
        param=param if isinstance(param, str) else None,
        headers={name: value for name, value in (headers or {}).items() if name == "retry-after" and value.isdecimal()},
    )


def _detail(body: bytes) -> dict[str, Any]:
    try:
        decoded = msgspec.json.decode(body)
    except (ValueError, RecursionError):
        return {"message": body[:_MESSAGE_LENGTH].decode(errors="replace").strip()}
    if isinstance(decoded, dict):
        decoded = decoded.get("error") or decoded
    return decoded if isinstance(decoded, dict) else {"message": decoded}
