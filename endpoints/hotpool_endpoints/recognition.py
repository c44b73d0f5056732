"""Asks a server that is ready what it is: which program, which weights, and what it can do."""

from collections.abc import Set
from contextlib import suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from hotpool_core.about import ROUTES, About, Capability, public_name
from hotpool_core.exchange import UpstreamFailed
from hotpool_endpoints.engine_client import EngineClient, ServedModel
from hotpool_endpoints.engines.vllm import traits_of
from hotpool_endpoints.vllm_hooks import ABOUT

TRANSFORMERS = "transformers"

# It names itself nowhere, but it has routes that no other server has.
_OF_TRANSFORMERS = {"/load_model", "/reset", "/v1/chat/completions"}
_PATIENCE = 60


class _Description(msgspec.Struct):
    paths: dict[str, msgspec.Raw]


class _Told(msgspec.Struct):
    """By the hooks."""

    routes: frozenset[str]
    can: dict[Capability, bool | None]
    facts: dict[str, str | None]


async def recognise(client: EngineClient, served: ServedModel, expected: About, answered: str | None) -> dict[str, Any]:
    """Fields for its `Status`. A trial was `answered` on that route. Raises `UpstreamFailed`."""
    routes = await _routes_of(client)
    server = TRANSFORMERS if routes >= _OF_TRANSFORMERS else ""
    about = replace(
        expected,
        can=expected.can.union([ROUTES[answered]] if answered in ROUTES else ()),
        max_model_len=served.max_model_len or expected.max_model_len,
        engine=server or expected.engine,
    )
    traits = await traits_of(client) if served.is_vllm else {}
    if served.is_vllm:
        weights = about.weights or (public_name(served.root) if served.root else None)
        about = await _of_vllm(client, routes, replace(about, weights=weights, engine_version=traits.get("version")))
    return {"server": server, "context_length": served.max_model_len, "about": about, **traits}


async def _of_vllm(client: EngineClient, routes: Set[str], about: About) -> About:
    """It has only the routes that its model serves, unless it is an old one that has all."""
    told = _Told(frozenset(routes), {}, {})
    with suppress(UpstreamFailed, msgspec.DecodeError):
        told = msgspec.json.decode((await client.get(ABOUT, patience=_PATIENCE))[1], type=_Told)
    shows_its_kind = told.routes and not told.routes >= {"/v1/chat/completions", "/v1/embeddings"}
    able = {capability: route in told.routes for route, capability in ROUTES.items() if shows_its_kind} | told.can
    can, cannot = ({name for name in able if able[name] is verdict} for verdict in (True, False))
    facts = {
        name: told.facts[name] for name in ("revision", "fingerprint", "dtype", "quantization") if told.facts.get(name)
    }
    return replace(about, engine="vllm", can=about.can - cannot | can, cannot=about.cannot - can | cannot, **facts)


async def _routes_of(client: EngineClient) -> Set[str]:
    try:
        return msgspec.json.decode((await client.get("/openapi.json"))[1], type=_Description).paths.keys()
    except (UpstreamFailed, msgspec.DecodeError):
        return frozenset()
