import json
import uuid

import pytest

from tests.support.bounded_engine import bounded_engine


@pytest.fixture(scope="module")
def gateway(module_lab):
    lab, url = module_lab, module_lab.tool_server().url
    draft = {"calls": [["search", {"topic": "guessed"}], ["borrow", {"record": "guessed"}]]}
    (lab.folder / "draft.json").write_text(json.dumps(draft))
    reads = ["search", "get_record"]
    engines = [lab.engine("--name", name).url for name in "ab"]
    return lab.serve(
        hot=False,
        models={
            "m": {"urls": engines},
            "draft": {"urls": [lab.engine("--script", lab.folder / "draft.json").url]},
            "bounded": {"urls": [bounded_engine(lab, engines[0])]},
            "cold": lab.model(replicas={"min": 0}),
        },
        tool_servers={
            "catalog": {"url": url, "speculate": reads, "timeout": "3s", "max_output": "1KB", "allow": ["*"]},
            "stacks": {"url": url},
            "annex": {"url": url, "tools": ["search"], "allow": ["*"]},
            "reading": {"url": url, "tools": reads, "trusted": True},
            "untrusted": {"url": url, "tools": reads},
            "closed": {"url": url, "allow": ["physics"]},
        },
        agents={
            "librarian": {"model": "m", "tool_servers": ["catalog"], "max_turns": 4, "instructions": "Be brief."},
            "reader": {"model": "m", "tool_servers": ["reading"]},
            "doubter": {"model": "m", "tool_servers": ["untrusted"], "draft_model": "draft"},
            "drafted": {"model": "m", "tool_servers": ["catalog"], "draft_model": "draft", "timeout": "10s"},
            "private": {"model": "m", "tool_servers": ["closed"]},
            "physicist": {"model": "m", "tool_servers": ["stacks"], "allow": ["physics"]},
            "clerk": {"model": "bounded", "tool_servers": ["stacks"]},
        },
    )


@pytest.fixture
def client(gateway):
    gateway.until_replicas("ready", 2, model="m")
    with gateway.openai_as(gateway.create_key(uuid.uuid4().hex)) as client:
        yield client
