"""The inference routes for the OpenAPI page, since FastAPI does not see them."""

from typing import Any

from hotpool_gateway.inference.argonne_routes import ENDPOINTS, PREFIX
from hotpool_gateway.inference.formats.dialects import DIALECTS, OWN_ROUTE, Dialect

_MODEL = {"type": "string", "description": "A model's name or alias."}
_FILE = {"type": "string", "format": "binary"}


def openapi_paths() -> dict[str, Any]:
    paths = {each.path: {each.method.lower(): _operation(each)} for each in (*DIALECTS.values(), OWN_ROUTE)}
    for path in ENDPOINTS:
        own = paths[path]["post"]
        first = {"tags": ["FIRST"], "parameters": _in_path("cluster", "framework")}
        paths[PREFIX + path] = {"post": own | first | {"operationId": f"first_{own['operationId']}"}}
    return paths


def _operation(dialect: Dialect) -> dict[str, Any]:
    answers: dict[str, Any] = {"application/json": {}} | ({"text/event-stream": {}} if dialect.reader else {})
    return {
        "tags": ["inference"],
        "summary": dialect.summary,
        "description": "Every other field goes to the model's engine as it is.",
        "operationId": dialect.path.removeprefix("/v1").strip("/").replace("/", "_"),
        "responses": {"200": {"description": "The engine's answer.", "content": answers}},
    } | _request(dialect)


def _request(dialect: Dialect) -> dict[str, Any]:
    if dialect is OWN_ROUTE:
        return {
            "operationId": "own_route",
            "description": "The model's card lists its `routes`, each with its method.",
            "parameters": _in_path("model", "route"),
            "requestBody": {"content": {"application/octet-stream": {"schema": _FILE}}},
        }
    if dialect.method == "GET":
        return {"parameters": [{"name": "model", "in": "query", "schema": _MODEL}]}
    required = {"model": _MODEL} | ({"file": _FILE} if dialect.by_time else {})
    stream = {"stream": {"type": "boolean", "description": "Answer with server-sent events."}} if dialect.reader else {}
    schema = {"type": "object", "required": [*required], "properties": required | stream, "additionalProperties": True}
    as_json = {"application/json": {"schema": schema, "example": {"model": "…", **dialect.example}}}
    content = {"multipart/form-data": {"schema": schema}} if dialect.by_time else as_json
    return {"requestBody": {"required": True, "content": content}}


def _in_path(*names: str) -> list[dict[str, Any]]:
    return [{"name": name, "in": "path", "required": True, "schema": {"type": "string"}} for name in names]
