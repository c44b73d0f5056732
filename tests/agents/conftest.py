import json
import uuid

import pytest


@pytest.fixture(scope="module")
def gateway(module_lab):
    lab, url = module_lab, module_lab.tool_server().url
    draft = {"calls": [["search", {"topic": "guessed"}], ["borrow", {"record": "guessed"}]]}
    (lab.folder / "draft.json").write_text(json.dumps(draft))
    reads = ["search", "get_record"]
    return lab.serve(
        hot=False,
        models={
            "m": {"urls": [lab.engine("--name", name).url for name in "ab"]},
            "draft": {"urls": [lab.engine("--script", lab.folder / "draft.json").url]},
            "cold": lab.model(replicas={"min": 0}),
        },
        tool_servers={
            "catalog": {"url": url, "speculate": reads, "timeout": "3s", "max_output": "1KB"},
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
        },
    )


@pytest.fixture
def client(gateway):
    gateway.until_replicas("ready", 2, model="m")
    with gateway.openai_as(gateway.create_key(uuid.uuid4().hex)) as client:
        yield client
