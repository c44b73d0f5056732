"""The listening socket, and the HTTP server on it."""

import asyncio
import errno
import ipaddress
import socket
import ssl
import sys
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from operator import attrgetter
from typing import Any
from urllib.parse import urlsplit

import uvicorn
from starlette.types import ASGIApp

from hotpool_core.errors import HotpoolError, SettingsError
from hotpool_core.link import frames
from hotpool_core.settings.schema import Settings, Tls
from hotpool_core.tasks import in_background
from hotpool_gateway.http import protocol
from hotpool_gateway.http.pacing import Pacer
from hotpool_gateway.http.protocol import BoundedProtocol

_FIRST_BYTE_WITHIN = 1
_TICKS_A_SECOND = 10  # uvicorn's
MOST_IDLE, IDLE_AFTER = 2048, 5  # connections from one address, and the seconds after which one counts


def bind(host: str, port: int) -> socket.socket:
    """Done before anything slow, so that a taken port is reported at once."""
    try:
        return socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=4096
        )
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise HotpoolError(
                f"Port {port} is in use. Stop what listens there, or choose another with --port."
            ) from None
        raise HotpoolError(f"Cannot listen on {host}:{port}: {error.strerror}.") from None


def require_protection(listener: socket.socket, settings: Settings) -> None:
    """Beyond this machine, keys and prompts must be encrypted: here, or by a proxy in front."""
    host = listener.getsockname()[0]
    encrypted = settings.tls or settings.trusted_proxies or urlsplit(settings.public_url or "").scheme == "https"
    if not (encrypted or ipaddress.ip_address(host).is_loopback):
        raise SettingsError(
            f"On {host}, keys and prompts would cross the network unencrypted. Set `tls`. "
            "Or, if a proxy in front does the TLS, list it in `trusted_proxies` or set an https `public_url`."
        )


def address_of(listener: socket.socket, tls: Tls | None) -> str:
    """Where it listens, which may be on every address."""
    host, port = listener.getsockname()[:2]
    return _url(host, port, tls)


def url_of(listener: socket.socket, tls: Tls | None) -> str:
    """Where this machine can call it."""
    host, port = listener.getsockname()[:2]
    return _url({"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host), port, tls)


def _url(host: str, port: int, tls: Tls | None) -> str:
    return f"{'https' if tls else 'http'}://{f'[{host}]' if ':' in host else host}:{port}"


def tls_context(tls: Tls) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    try:
        context.load_cert_chain(tls.cert, tls.key)
    except OSError as error:
        raise HotpoolError(
            f"Cannot load the certificate {tls.cert} with the key {tls.key}: {error.strerror}."
        ) from None
    return context


class Server(uvicorn.Server):
    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        """It listens by itself, since uvicorn has no option for the time that a TLS handshake may take."""
        self._pacer = Pacer()
        await super().startup([])
        for listener in sockets or ():
            loop, backlog = asyncio.get_running_loop(), self.config.backlog
            self.servers.append(await loop.create_server(self._protocol, sock=listener, backlog=backlog, **self._tls))

    async def on_tick(self, counter: int) -> bool:
        if counter % _TICKS_A_SECOND == 0:
            now, idle = time.monotonic(), defaultdict(list)
            for connection in self._http_connections():
                connection.end_if_overdue(now)
                if connection.client and now - connection.idle_since > IDLE_AFTER:
                    idle[connection.client[0]].append(connection)
            for own in idle.values():  # a script that makes a client for each request would use up our descriptors
                for connection in sorted(own, key=attrgetter("idle_since"))[:-MOST_IDLE]:
                    connection.transport.close()
        return await super().on_tick(counter)

    async def stop_accepting(self, listener: socket.socket) -> None:
        """Refuse new connections, which makes a proxy try another gateway, and end each open one after its request."""
        loop = asyncio.get_running_loop()
        # Closing resets the connections that wait to be accepted, and a proxy would not repeat their requests.
        with listener.dup() as last:
            for server in self.servers:
                server.close()
            listener.close()
            last.setblocking(False)
            waiting = []
            with suppress(OSError):
                while True:
                    waiting.append(last.accept()[0])
        accepting = (loop.connect_accepted_socket(self._protocol, client, **self._tls) for client in waiting)
        await asyncio.gather(*accepting, asyncio.sleep(_FIRST_BYTE_WITHIN), return_exceptions=True)
        for connection in self._http_connections():  # links carry the answers that are on their way
            connection.shutdown()

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Signals are ours: uvicorn would close the links at once, and with them every stream."""
        yield

    def _protocol(self) -> BoundedProtocol:
        return BoundedProtocol(self._pacer, config=self.config, server_state=self.server_state, app_state={})

    def _http_connections(self) -> list[BoundedProtocol]:
        return [each for each in self.server_state.connections if isinstance(each, BoundedProtocol)]

    @property
    def _tls(self) -> dict[str, Any]:
        return {"ssl": self.config.ssl, "ssl_handshake_timeout": protocol.PATIENCE} if self.config.ssl else {}


@asynccontextmanager
async def serving(app: ASGIApp, listener: socket.socket, tls: Tls | None) -> AsyncIterator[Server]:
    _allow_many_connections()
    context = tls_context(tls) if tls else None
    server = Server(
        uvicorn.Config(
            app,
            interface="asgi3",
            http=BoundedProtocol,
            lifespan="off",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            backlog=4096,
            timeout_graceful_shutdown=2,
            ws_max_size=frames.MAX_MESSAGE,
            ws_ping_interval=None,
            ws_per_message_deflate=False,
            ssl_context_factory=(lambda *_: context) if context else None,
        )
    )
    async with in_background(server.serve([listener])) as running:
        try:
            yield server
        finally:
            server.should_exit = True
            await asyncio.wait(running)


def _allow_many_connections() -> None:
    if sys.platform != "win32":
        import resource

        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (65536 if hard < 0 else min(hard, 65536), hard))
