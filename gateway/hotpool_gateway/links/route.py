"""The WebSocket route that nodes dial, as raw ASGI: every token passes through here."""

import logging
from contextlib import suppress

from starlette.responses import PlainTextResponse
from starlette.types import Receive, Scope, Send

from hotpool_core.link import frames
from hotpool_core.link.channel import TO_GATEWAY, Channel, LinkLost
from hotpool_gateway.links.node_links import LinkHost
from hotpool_gateway.storage.database import DatabaseUnavailable

log = logging.getLogger(__name__)

_SHORTEST_CREDENTIAL = 32


class _Stranger(Exception):
    """It joined another deployment, and ours may have its address by mistake. So it is left to try again, not ended."""


class LinkRoute:
    def __init__(self, host: LinkHost) -> None:
        self._host = host

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await receive()
        linked = dict(scope["headers"]).get(frames.LINKED_HEADER.encode(), b"").decode("latin-1").split()
        if self._host.links.process in linked:
            await PlainTextResponse("Dial again.", frames.ALREADY_LINKED)(scope, receive, send)
            return
        with suppress(OSError):  # the node left in the meantime
            try:
                disowned = await self._serve(scope, receive, send)
            except DatabaseUnavailable:
                await PlainTextResponse("The database is unavailable.", 503)(scope, receive, send)
            except _Stranger:
                await PlainTextResponse("This deployment does not know this node.", 403)(scope, receive, send)
            else:
                code = frames.DISOWNED if disowned else 1001
                await send({"type": "websocket.close", "code": code, "reason": disowned or ""})

    async def _serve(self, scope: Scope, receive: Receive, send: Send) -> str | None:
        if frames.VERSION not in scope["subprotocols"]:
            log.warning("refused a node that does not speak %s", frames.VERSION)
            await send({"type": "websocket.accept"})
            return f"it speaks {frames.VERSION}; install the gateway's release of Hotpool on the node"
        secrets = dict(scope["headers"]).get(b"authorization", b"").decode("latin-1").removeprefix("Bearer ")
        credential, _, token = secrets.partition(":")
        plausible = len(credential) >= _SHORTEST_CREDENTIAL
        record = await self._host.admit_node(credential, token) if plausible else None
        if record is None and not token and plausible:
            raise _Stranger
        await send({"type": "websocket.accept", "subprotocol": frames.VERSION})
        if record is None:
            return "its join token is wrong, spent or expired"
        return await self._host.serve_link(record, _channel(receive, send), self._host.view().settings.link.heartbeat)


def _channel(receive: Receive, send: Send) -> Channel[frames.ToGateway]:
    async def send_message(message: bytes) -> None:
        try:
            await send({"type": "websocket.send", "bytes": message})
        except OSError as error:
            raise LinkLost("the connection closed") from error

    async def receive_message() -> bytes:
        message: bytes | None = (await receive()).get("bytes")
        if message is None:
            raise LinkLost("the connection closed")
        return message

    return Channel(send_message, receive_message, TO_GATEWAY)
