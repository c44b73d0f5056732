"""Tells which program a server is, where the gateway must allow for its ways."""

import msgspec

from hotpool_core.exchange import UpstreamFailed
from hotpool_endpoints.engine_client import EngineClient

TRANSFORMERS = "transformers"


class _Description(msgspec.Struct):
    paths: dict[str, msgspec.Raw]


async def recognise(client: EngineClient) -> str:
    """Empty for any other. `transformers serve` names itself nowhere, but it has routes that no other server has."""
    try:
        paths = msgspec.json.decode((await client.get("/openapi.json"))[1], type=_Description).paths
    except (UpstreamFailed, msgspec.DecodeError):
        return ""
    return TRANSFORMERS if paths.keys() >= {"/load_model", "/reset", "/v1/chat/completions"} else ""
