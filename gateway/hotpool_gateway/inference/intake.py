"""Reads the calls that are more than JSON with a `model`: uploads, and those whose model must be found elsewhere."""

from collections.abc import AsyncIterator
from contextlib import aclosing
from urllib.parse import parse_qs, quote

from starlette.types import Receive, Scope

from hotpool_core.errors import ApiError
from hotpool_gateway.http.bodies import Headers, pieces_of, read_body
from hotpool_gateway.http.holdings import Holding
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.inference.formats.body import Body
from hotpool_gateway.inference.formats.dialects import OWN_ROUTE
from hotpool_gateway.inference.formats.uploads import Recording, Upload, too_large
from hotpool_gateway.inference.urls import Target
from hotpool_gateway.routing.catalog import Catalog

_FORMS_OWN_BYTES = 64 << 10


class Intake:
    def __init__(self, catalog: Catalog, max_upload: int) -> None:
        self._catalog = catalog
        self._max_upload = max_upload

    async def upload(
        self, target: Target, scope: Scope, headers: Headers, receive: Receive, caller: Caller, holding: Holding
    ) -> Upload:
        if target.dialect is OWN_ROUTE:
            self._require_listed(target, scope["method"], caller)
        if int(headers.get(b"content-length", 0)) > self._max_upload + _FORMS_OWN_BYTES:
            raise too_large(self._max_upload)
        kind = Upload if target.dialect is OWN_ROUTE else Recording
        content_type = headers.get(b"content-type", b"application/octet-stream").decode("ascii", "ignore")
        async with aclosing(pieces_of(headers, receive)) as pieces:
            return await kind.receive(target.model or "", content_type, _counted(pieces, holding), self._max_upload)

    async def for_the_tokenizer(
        self, target: Target, scope: Scope, headers: Headers, receive: Receive, caller: Caller, holding: Holding
    ) -> Body:
        """Clients that were written for a server of one model name none."""
        raw = await read_body(headers, receive, holding) or b"{}"
        await holding.turn()
        named = target.model or parse_qs(scope["query_string"].decode("latin-1")).get("model", [None])[0]
        try:
            return Body(raw, named)
        except ApiError as error:
            usable = self._catalog.open_to(caller) if error.code == "missing_model" else None
            if usable and len({model.base for model in usable}) == 1:
                return Body(raw, usable[0].name)
            if usable:
                error.message += f" You can also name it in the URL: /models/NAME{target.dialect.path}."
            raise

    def _require_listed(self, target: Target, method: str, caller: Caller) -> None:
        model = self._catalog.find(target.model or "", caller)
        if not model.has_route(method, target.own_path):
            has = f"It has: {', '.join(model.settings.routes)}." if model.settings.routes else "/docs lists the routes."
            message = f"{model.name} has no route `{method} {target.own_path[:200]}`. {has}"
            raise ApiError(404, message, code="unknown_route")


def own_url(target: Target, scope: Scope) -> str:
    """Made from the path that was checked, not from the client's spelling of it."""
    query = scope["query_string"].decode("ascii", "ignore")
    return quote(target.own_path, safe="/:@+") + (f"?{query}" if query else "")


async def _counted(pieces: AsyncIterator[bytes], holding: Holding) -> AsyncIterator[bytes]:
    async for piece in pieces:
        holding.take(len(piece))
        yield piece
