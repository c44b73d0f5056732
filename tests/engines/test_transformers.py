"""The real `transformers serve`, from `hotpool up` and in `urls`. It answers 200 to fields that it ignores."""

import stat
from pathlib import Path

import httpx2
import pytest

from hotpool.cli.operator.presets import SMOLLM
from hotpool_endpoints.engines.install import TRANSFORMERS, find_program
from tests.support.lab import QUESTION, Lab
from tests.support.ports import free_port
from tests.support.programs import require_engine
from tests.support.up import Up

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
def up(tmp_path_factory):
    require_engine(TRANSFORMERS)
    with Lab(tmp_path_factory.mktemp("up")) as lab:
        yield Up(lab, "--engine", "transformers", timeout=400)


@pytest.fixture(scope="module")
def gateway(module_lab):
    require_engine(TRANSFORMERS)
    port = free_port()
    serve = [find_program("transformers"), "serve", SMOLLM, "--host", "127.0.0.1", "--port", port]
    module_lab.spawn(*serve, log="transformers.log")
    server = {"url": f"http://127.0.0.1:{port}/v1", "model": SMOLLM}
    models = {"direct": {"urls": [server]}, "mixed": {"urls": [server, module_lab.engine().url]}}
    gateway = module_lab.serve(hot=False, models=models)
    gateway.until_replicas("ready", 3, timeout=400)
    return gateway


def assert_private(lab):
    """The engine listens on no port, only on sockets in folders that other users cannot enter."""
    engine = [process for process, argv in lab.command_lines().items() if str(TRANSFORMERS.folder) in " ".join(argv)]
    assert [c.laddr for process in engine for c in process.net_connections("inet") if c.status == "LISTEN"] == []
    sockets = {Path(c.laddr) for process in engine for c in process.net_connections("unix") if c.laddr}
    assert {stat.S_IMODE(socket.parent.stat().st_mode) for socket in sockets} == {0o700}, sockets


def test_a_real_model_answers_on_a_private_socket(up):
    assert up.paste_python().strip()
    request = {"model": SMOLLM, "messages": QUESTION, "temperature": 0, "max_tokens": 20}
    chunks = list(up.openai.chat.completions.create(**request, stream=True))
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert {chunk.model for chunk in chunks} == {SMOLLM}
    assert_private(up.lab)


def test_a_field_that_it_would_ignore_is_refused_by_name(up, gateway):
    for url, key, model in ((up.url.removesuffix("/v1"), up.key, SMOLLM), (gateway.url, gateway.key, "direct")):
        with httpx2.Client(base_url=url, headers={"authorization": f"Bearer {key}"}, timeout=60) as http:
            for path, name, value in IGNORED:
                response = http.post(path, json={"model": model, **ASKS[path], name: value})
                assert response.status_code == 400, (model, path, name)
                assert response.json()["error"]["param"] == name
                assert "transformers serve" in response.json()["error"]["message"]


def test_values_that_ask_for_nothing_pass(gateway):
    defaults = {"n": 1, "response_format": {"type": "text"}, "presence_penalty": 0.0, "logprobs": False, "user": "u"}
    for choice in ("auto", "none", None):
        assert gateway.chat("direct", max_tokens=2, tools=TOOLS, tool_choice=choice, **defaults).status_code == 200


def test_another_of_the_models_engines_takes_such_a_request(gateway):
    assert [gateway.chat("mixed", n=2, max_tokens=2).status_code for _ in range(4)] == [200] * 4
    assert len(gateway.lab.journal("request")) == 4


def test_a_failed_download_gets_a_clear_message(lab):
    require_engine(TRANSFORMERS)
    result = lab.hotpool("up", "--port", 0, "--engine", "transformers", "--model", "nobody/nothing")
    assert result.returncode == 1
    assert "Could not download nobody/nothing" in result.stderr
    assert "Traceback" not in result.stderr


def test_ctrl_c_leaves_no_process(up):
    assert up.interrupt() == 0
    assert not up.lab.processes()
