"""`deploy/nginx.conf` in front of servers that come and go at once, which real gateways are too slow to do."""

import threading
from contextlib import contextmanager
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from types import SimpleNamespace

import httpx2
import pytest

from tests.support.nginx import Nginx
from tests.support.ports import free_port

pytestmark = pytest.mark.slow


@contextmanager
def serving(folder, port):
    with HTTPServer(("127.0.0.1", port), partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()


def test_a_gateway_that_has_just_come_back_is_used_when_the_other_goes(lab):
    nginx, gateways = Nginx(lab), [SimpleNamespace(port=free_port()) for _ in range(2)]
    nginx.start(*gateways)
    with httpx2.Client(base_url=nginx.url, verify=nginx.trust, trust_env=False) as client:
        for gateway in gateways * 2:
            with serving(lab.folder, gateway.port):
                assert [client.get("/").status_code for _ in range(4)] == [200] * 4
        refusal = client.get("/")
    assert (refusal.status_code, refusal.json()["error"]["code"]) == (503, "no_gateway")
