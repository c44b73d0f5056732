import pytest

from tests.support.lab import Lab


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """One gateway for the tests that break nothing."""
    with Lab(tmp_path_factory.mktemp("service")) as lab:
        yield lab.serve(
            stream_heartbeat="1s",
            cors_origins=["https://Notebooks.example.org:443/"],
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
