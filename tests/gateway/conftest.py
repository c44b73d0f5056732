from contextlib import nullcontext

import pytest

from hotpool_core.settings import parse
from hotpool_gateway.storage.database import Database
from tests.support.lab import Lab
from tests.support.servers import postgres


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One gateway for the tests that break nothing."""
    with Lab(tmp_path_factory.mktemp("service")) as lab:
        yield lab.serve(
            stream_heartbeat="1s",
            media_hosts=["images.example.org", "*.cdn.example.org"],
            models={
                "org/linked": lab.model(aliases=["linked"]),
                "org/direct": {"aliases": ["direct"], "urls": [{"url": lab.engine().url, "model": "scripted"}]},
            },
        )


@pytest.fixture(params=["linked", "direct"])
def model(request):
    """An alias of each of the service's models, so that a test runs over both kinds of upstream."""
    return request.param


@pytest.fixture(params=["sqlite", "postgresql"])
async def database(request, lab):
    with postgres(lab) if request.param == "postgresql" else nullcontext() as server:
        settings = parse("models: {}" + (f"\ndatabase: {server.url}" if server else ""), folder=lab.folder)
        async with Database.open(settings) as opened:
            yield opened
