"""The bodies of requests that sign in, which anyone may send."""

from contextlib import closing

from starlette.types import Receive, Scope

from hotpool_core.tasks import wait_for
from hotpool_gateway.http import protocol
from hotpool_gateway.http.bodies import read_body, too_slow
from hotpool_gateway.http.holdings import Holding, Holdings

_STRANGERS = Holdings(requests_each=1000, largest_body=8192, memory=64 << 20)


async def read_a_strangers(scope: Scope, receive: Receive) -> bytes:
    """It gets no longer than a head does."""
    try:
        with closing(Holding(_STRANGERS, (scope["client"] or [""])[0])) as holding:
            return await wait_for(read_body(dict(scope["headers"]), receive, holding), protocol.PATIENCE)
    except TimeoutError:
        raise too_slow() from None
