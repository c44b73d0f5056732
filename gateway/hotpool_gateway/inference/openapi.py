"""The inference routes for the OpenAPI page, since FastAPI does not see them."""

from typing import Any

from hotpool_gateway.inference.argonne_routes import ENDPOINTS, PREFIX
from hotpool_gateway.inference.formats.dialects import DIALECTS, Dialect


def openapi_paths() -> dict[str, Any]:
    return {path: {"post": _operation(dialect)} for path, dialect in DIALECTS.items()}


def argonne_openapi_paths() -> dict[str, Any]:
    parameters = [
        {"name": name, "in": "path", "required": True, "schema": {"type": "string"}}
        for name in ("cluster", "framework")
    ]

    def operation(own: dict[str, Any]) -> dict[str, Any]:
        return own | {"tags": ["FIRST"], "operationId": f"first_{own['operationId']}", "parameters": parameters}

    return {PREFIX + path: {"post": operation(_operation(DIALECTS[path]))} for path in ENDPOINTS}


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
