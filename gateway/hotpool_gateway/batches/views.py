"""A batch as OpenAI's API shows it."""

from typing import Any

from hotpool_gateway.batches.output import file_id
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import STAMPS

_AS_STORED = ("id", "status", "endpoint", "model", "input_file_id", "completion_window", "created_at", "expires_at")


def batch_view(row: Row) -> dict[str, Any]:
    """What it does not have yet is left out, since the API allows no null there."""
    view = {
        "object": "batch",
        **{name: getattr(row, name) for name in _AS_STORED + STAMPS},
        "output_file_id": file_id(row.id, ok=True) if row.completed else None,
        "error_file_id": file_id(row.id, ok=False) if row.failed else None,
        "errors": {"object": "list", "data": row.errors} if row.errors else None,
        "project": row.project or None,
        "cancelled_by": row.cancelled_by,
        "not_run": row.never_ran,  # of the failed
        "request_counts": {"total": row.total, "completed": row.completed, "failed": row.failed},
        "usage": {
            "input_tokens": row.input_tokens,
            "input_tokens_details": {"cached_tokens": row.cached_tokens},
            "output_tokens": row.output_tokens,
            "output_tokens_details": {"reasoning_tokens": row.reasoning_tokens},
            "total_tokens": row.input_tokens + row.output_tokens,
        },
    }
    return {name: value for name, value in view.items() if value is not None} | {"metadata": row.labels}
