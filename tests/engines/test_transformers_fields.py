"""`transformers serve` answers 200 to fields that it ignores."""

import pytest

from hotpool.cli.operator.presets import SMOLLM
from hotpool_endpoints.engines.install import TRANSFORMERS, find_program
from tests.support.lab import QUESTION
from tests.support.ports import free_port
from tests.support.programs import require_engine

pytestmark = [pytest.mark.engine, pytest.mark.timeout(600)]

CHAT = "/v1/chat/completions"
ASKS = {
    CHAT: {"messages": QUESTION, "max_tokens": 2},
    "/v1/completions": {"prompt": "Paris is", "max_tokens": 2},
    "/v1/responses": {"input": "Hello", "max_output_tokens": 2},
}
TOOLS = [{"type": "function", "function": {"name": "search", "parameters": {"type": "object"}}}]
IGNORED = [
    (CHAT, "response_format", {"type": "json_object"}),
    (CHAT, "n", 2),
    (CHAT, "tool_choice", "required"),
    (CHAT, "tool_choice", {"type": "function", "function": {"name": "search"}}),
    (CHAT, "logprobs", True),
    (CHAT, "presence_penalty", 0.5),
    ("/v1/completions", "echo", True),
    ("/v1/completions", "logprobs", 0),
    ("/v1/completions", "logit_bias", {"1": 5}),
    ("/v1/responses", "text", {"format": {"type": "json_object"}}),
    ("/v1/responses", "tool_choice", "required"),
    ("/v1/responses", "include", ["message.output_text.logprobs"]),
]


@pytest.fixture(scope="module")
def gateway(module_lab):
    """As an engine that a node starts, and in `urls`."""
    require_engine(TRANSFORMERS)
    port = free_port()
    serve = [find_program("transformers"), "serve", SMOLLM, "--host", "127.0.0.1", "--port", port]
    module_lab.spawn(*serve, log="transformers.log")
    server = {"url": f"http://127.0.0.1:{port}/v1", "model": SMOLLM}
    models = {"direct": {"urls": [server]}, "mixed": {"urls": [server, module_lab.engine().url]}}
    models["built-in"] = {"engine": "transformers", "path": SMOLLM}
    gateway = module_lab.serve(hot=False, models=models)
    gateway.until_replicas("ready", 4, timeout=400)
    return gateway


@pytest.mark.parametrize("model", ["direct", "built-in"])
def test_a_field_that_it_would_ignore_is_refused_by_name(gateway, model):
    for path, name, value in IGNORED:
        response = gateway.http.post(path, json={"model": model, **ASKS[path], name: value})
        assert response.status_code == 400, (path, name)
        assert response.json()["error"]["param"] == name
        assert "transformers serve" in response.json()["error"]["message"]


def test_values_that_ask_for_nothing_pass(gateway):
    defaults = {"n": 1, "response_format": {"type": "text"}, "presence_penalty": 0.0, "logprobs": False, "user": "u"}
    for choice in ("auto", "none", None):
        assert gateway.chat("direct", max_tokens=2, tools=TOOLS, tool_choice=choice, **defaults).status_code == 200


def test_another_of_the_models_engines_takes_such_a_request(gateway):
    assert [gateway.chat("mixed", n=2, max_tokens=2).status_code for _ in range(4)] == [200] * 4
    assert len(gateway.lab.journal("request")) == 4
