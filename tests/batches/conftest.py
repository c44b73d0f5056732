import uuid

import pytest


@pytest.fixture(scope="module")
def gateway(module_lab):
    models = {"m": module_lab.model(aliases=["alias"]), "other": {"urls": [module_lab.engine().url]}}
    models["closed"] = models["other"] | {"allow": ["physics"]}
    return module_lab.serve(
        models=models, batches={"max_file_size": "1MB", "max_lines": 2000, "quota": "3MB", "attempts": 2}
    )


@pytest.fixture
def client(gateway):
    """Someone new, with no files."""
    with gateway.openai_as(gateway.create_key(uuid.uuid4().hex)) as client:
        yield client


@pytest.fixture
def env(gateway, client):
    return {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": client.api_key}
