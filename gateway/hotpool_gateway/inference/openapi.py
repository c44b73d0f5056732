"""The inference routes for the OpenAPI page, since FastAPI does not see them."""

from typing import Any

from hotpool_gateway.inference.argonne_routes import ENDPOINTS, PREFIX
from hotpool_gateway.inference.formats.dialects import DIALECTS, Dialect


def openapi_paths() -> dict[str, Any]:
    operations = {path: _operation(dialect) for path, dialect in DIALECTS.items()}
    in_path = {"in": "path", "required": True, "schema": {"type": "string"}}
    first = {"tags": ["FIRST"], "parameters": [{"name": name, **in_path} for name in ("cluster", "framework")]}
    for path in ENDPOINTS:
        own = operations[path]
        operations[PREFIX + path] = own | first | {"operationId": f"first_{own['operationId']}"}
    return {path: {"post": operation} for path, operation in operations.items()}


def _operation(dialect: Dialect) -> dict[str, Any]:
    properties = {"model": {"type": "string", "description": "A model's name or alias."}}
    answers: dict[str, Any] = {"application/json": {}}
    if dialect.reader:
        properties["stream"] = {"type": "boolean", "description": "Answer with server-sent events."}
        answers["text/event-stream"] = {}
    schema = {"type": "object", "required": ["model"], "properties": properties, "additionalProperties": True}
    return {
        "tags": ["inference"],
        "summary": dialect.summary,
        "description": "Every other field goes to the model's engine as it is.",
        "operationId": dialect.path.removeprefix("/v1").strip("/").replace("/", "_"),
        "requestBody": {
            "required": True,
            "content": {"application/json": {"schema": schema, "example": {"model": "…", **dialect.example}}},
        },
        "responses": {"200": {"description": "The engine's answer.", "content": answers}},
    }
