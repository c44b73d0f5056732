"""The ways in which clients spell a route: OpenAI's, Azure's, FIRST's, with or without `/v1`, or under a model."""

import re
from dataclasses import dataclass

from starlette.types import Scope

from hotpool_core.settings.agents import MCP_ROUTE
from hotpool_gateway.inference.formats.dialects import DIALECTS, OWN_ROUTE, Dialect
from hotpool_gateway.routing.catalog import Catalog

_SLASHES = re.compile(r"/{2,}")
_FIRSTS = re.compile(r"/resource_server/([\w.-]+)/[^/]+(/v1/.+|/\w*tokenize\w*|/classify|/pooling)", re.ASCII)
_AZURES = re.compile(r"/openai/deployments/(.+?)(/(?:chat/completions|completions|embeddings|responses|audio/\w+))")
_PREFIXES = re.compile(r"(?:/openai|/anthropic)?(?:/v[12]){0,2}(?=/)")
_UNDER_V1 = {"models", "files", "batches", "responses", "conversations", "messages"}
_OF_ONE_CLUSTER = {("GET", "/v1/models"), ("POST", "/v1/batches")}
_MOST_PARTS = 20  # of a model's name


@dataclass(frozen=True, slots=True)
class Target:
    dialect: Dialect
    model: str | None = None  # if the URL names it
    own_path: str = ""  # for a model's own route


def target_of(scope: Scope, catalog: Catalog) -> Target | None:
    """None if it is not for inference. Either way the scope is left with the usual spelling."""
    path, method, model = _SLASHES.sub("/", scope["path"]), scope["method"], None
    if found := _FIRSTS.fullmatch(path):
        if (method, found[2].rstrip("/")) in _OF_ONE_CLUSTER:
            scope["path"] = path.rstrip("/")
            return None
        scope["headers"], path = [*scope["headers"], (b"x-hotpool-cluster", found[1].encode())], found[2]
    elif found := _AZURES.fullmatch(path):
        model, path = found.groups()
    elif path.startswith("/models/") and (named := _model_and_route(path.removeprefix("/models/"), method, catalog)):
        model, path = named
        listing = catalog.get(model)
        if not listing or listing.has_route(method, path) or _usual(path) not in (*DIALECTS, "/v1/models"):
            return Target(OWN_ROUTE, model, path)
    scope["path"] = _usual(path) or scope["path"]
    dialect = DIALECTS.get(scope["path"])
    return Target(dialect, model) if dialect and dialect.method == method else None


def _model_and_route(rest: str, method: str, catalog: Catalog) -> tuple[str, str] | None:
    """A name may have slashes, so the longest that is known counts. None where a card is asked for."""
    parts = rest.split("/", _MOST_PARTS)
    for count in range(len(parts) - 1, 0, -1) if not catalog.get(rest) else ():
        if catalog.get(name := "/".join(parts[:count])):
            return name, rest.removeprefix(name)
    return None if method == "GET" else (rest if catalog.get(rest) else "/".join(parts[:-1]) or rest, "/")


def _usual(path: str) -> str | None:
    prefix = _PREFIXES.match(path)
    bare = path[prefix.end() if prefix else 0 :].rstrip("/")
    if bare in DIALECTS:
        return bare
    if f"/v1{bare}" in DIALECTS or bare[1:].partition("/")[0] in _UNDER_V1:
        return f"/v1{bare}"
    return path.rstrip("/") if path.startswith(("/v1/", "/resource_server/", MCP_ROUTE)) else None
