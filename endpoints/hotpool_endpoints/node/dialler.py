"""Opens links to the gateway: through the site's proxy, over its TLS, as this job."""

import ssl
import urllib.request
from collections.abc import AsyncIterator, Collection
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from fnmatch import fnmatch
from urllib.parse import urlsplit

from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidProxy, InvalidStatus, WebSocketException
from websockets.typing import Subprotocol

from hotpool_core.errors import HotpoolError
from hotpool_core.link import frames
from hotpool_core.link.channel import TO_NODE, Channel, LinkLost
from hotpool_core.replicas import JoinFile
from hotpool_core.secrets import new_secret, without_credentials

_TIMEOUT = 15


class Disowned(HotpoolError):
    """The gateway will never take this node."""

    @classmethod
    def because(cls, reason: str) -> "Disowned":
        return cls(f"The gateway disowned this node: {reason}.")


class AlreadyLinked(LinkLost):
    """The dial reached a gateway process that this node has a link to."""


class Dialler:
    """It uses `websockets`, which always tunnels by CONNECT: most proxies do not pass a plain HTTP upgrade."""

    listens = False

    def __init__(self, join: JoinFile) -> None:
        self._url = "ws" + join.url.rstrip("/").removeprefix("http") + frames.PATH
        self._proxy = join.proxy or _proxy_from_environment(join.url)
        self._tls = _tls_context(join.ca_file) if self._url.startswith("wss:") else None
        # The node chooses its credential, and the token makes it valid. A first dial whose answer is lost
        # can then be repeated, although the token is spent.
        self._credential = new_secret("hpn")
        self._token: str | None = join.token

    def __str__(self) -> str:
        return self._url + (f" through {without_credentials(self._proxy)}" if self._proxy else "")

    def prepared(self) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    @asynccontextmanager
    async def connect(self, linked: Collection[str] = ()) -> AsyncIterator[Channel[frames.ToNode]]:
        """It and its channel raise `LinkLost` or `Disowned`."""
        async with await self._connect(linked) as socket:
            yield _channel(socket)

    def welcomed(self) -> None:
        self._token = None

    async def _connect(self, linked: Collection[str]) -> ClientConnection:
        secrets = f"{self._credential}:{self._token}" if self._token else self._credential
        try:
            return await connect(
                self._url,
                additional_headers={"authorization": f"Bearer {secrets}", frames.LINKED_HEADER: " ".join(linked)},
                subprotocols=[Subprotocol(frames.VERSION)],
                proxy=self._proxy,
                ssl=self._tls,
                compression=None,
                max_size=frames.MAX_MESSAGE,
                ping_interval=None,
                open_timeout=_TIMEOUT,
                close_timeout=1,
            )
        except InvalidProxy as error:
            raise HotpoolError(f"The proxy's URL cannot be used: {error.msg}.") from None
        except (WebSocketException, OSError, EOFError) as error:
            if isinstance(error, InvalidStatus) and error.response.status_code == frames.ALREADY_LINKED and linked:
                raise AlreadyLinked from None
            raise LinkLost(str(error) or type(error).__name__) from error


def _channel(socket: ClientConnection) -> Channel[frames.ToNode]:
    async def send(message: bytes) -> None:
        try:
            await socket.send(message)
        except ConnectionClosed as closed:
            raise _translate(closed) from None

    async def receive() -> bytes:
        try:
            return await socket.recv(decode=False)
        except ConnectionClosed as closed:
            raise _translate(closed) from None

    return Channel(send, receive, TO_NODE)


def _translate(closed: ConnectionClosed) -> Exception:
    if closed.rcvd and closed.rcvd.code == frames.DISOWNED:
        return Disowned.because(closed.rcvd.reason)
    return LinkLost("the connection closed")


def _proxy_from_environment(url: str) -> str | None:
    parts, proxies = urlsplit(url), urllib.request.getproxies()
    # Sites write `*.example.org`, which Python's own reading of `no_proxy` does not know.
    patterns = [entry.strip().lower() for entry in proxies.get("no", "").split(",")]
    if urllib.request.proxy_bypass(parts.netloc) or any(fnmatch(parts.hostname or "", each) for each in patterns):
        return None
    # Sites often set only one of the two, and a tunnel works the same through either.
    proxy = proxies.get(parts.scheme) or proxies.get("https") or proxies.get("http")
    return f"http://{proxy}" if proxy and "://" not in proxy else proxy


def _tls_context(ca_file: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=ca_file)
    except OSError as error:
        raise HotpoolError(f"Cannot load the CA certificates in {ca_file}: {error.strerror}.") from None
