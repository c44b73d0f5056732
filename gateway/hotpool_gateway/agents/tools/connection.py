"""How the gateway connects to a tool server, and tells it who asks."""

import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from hotpool_core.settings.agents import ToolServer
from hotpool_gateway.http.trust import system_trust
from hotpool_gateway.identity.caller import Caller

if TYPE_CHECKING:
    import mcp

CALLER_HEADER = "x-hotpool-caller"
GATEWAY = Caller(person="gateway", name="gateway")  # who lists the tools, for everyone

_TOKEN_LIFE = 60


@asynccontextmanager
async def connect(name: str, settings: ToolServer, caller: Callable[[], Caller]) -> AsyncIterator["mcp.Client"]:
    import httpx2
    import mcp
    from mcp.client.sse import sse_client
    from mcp.client.streamable_http import streamable_http_client

    def sign(request: httpx2.Request) -> httpx2.Request:
        if settings.caller_secret:
            request.headers[CALLER_HEADER] = _token(caller(), name, settings.caller_secret.get_secret_value())
        return request

    headers = {header: value.get_secret_value() for header, value in settings.headers.items()}
    auth = sign if settings.caller_secret else None
    client = partial(httpx2.AsyncClient, headers=headers, auth=auth, timeout=None, verify=system_trust())
    async with AsyncExitStack() as stack:
        if urlsplit(settings.url).path.rstrip("/").endswith("/sse"):
            transport = sse_client(settings.url, httpx_client_factory=lambda *_, **__: client())
        else:
            http = await stack.enter_async_context(client())
            transport = streamable_http_client(settings.url, http_client=http, keep_open_on_network_error=True)
        yield await stack.enter_async_context(mcp.Client(transport, validate_tool_results=False))


def first_cause(error: BaseException) -> BaseException:
    """The SDK raises its transport's errors in groups. Log only the kind: the text may hold a secret or an argument."""
    return first_cause(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


def _token(caller: Caller, audience: str, secret: str) -> str:
    import jwt

    claims: dict[str, Any] = {"iss": "hotpool", "aud": audience, "exp": int(time.time()) + _TOKEN_LIFE}
    claims |= {"sub": caller.person, "username": next(iter(caller.usernames), None), "groups": sorted(caller.groups)}
    return jwt.encode(claims, secret, "HS256")
