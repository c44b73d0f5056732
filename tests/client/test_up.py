"""`hotpool up`, with the scripted engine as the machine's vLLM. `tests/engines` runs it with real ones."""

import os
import signal

import pytest

from tests.support.lab import ANSWER
from tests.support.ports import free_port
from tests.support.programs import require
from tests.support.up import Up
from tests.support.waiting import eventually


def with_vllm(lab, *flags):
    return {"PATH": f"{lab.fake_vllm(*flags).parent}{os.pathsep}{os.environ['PATH']}"}


@pytest.mark.slow
def test_the_printed_lines_work_on_a_second_run_too_and_ctrl_c_leaves_nothing(lab):
    require("curl")
    keys = set()
    for _ in range(2):
        up = Up(lab, env=with_vllm(lab, "--worker"))
        assert ANSWER in up.paste_curl()
        assert up.paste_python() == up.paste_export_then("chat Hello") == ANSWER + "\n"
        assert up.interrupt() == 0
        assert not lab.processes()
        keys.add(up.key)
    assert len(keys) == 1


def test_model_chooses_what_vllm_serves(lab):
    up = Up(lab, "--model", "org/chosen", env=with_vllm(lab))
    [engine] = lab.journal("started")
    assert ([model.id for model in up.openai.models.list()], "org/chosen" in engine["argv"]) == (["org/chosen"], True)


def test_ctrl_c_while_the_model_loads_leaves_nothing(lab):
    env = with_vllm(lab, "--healthy-when", "/never")
    up = lab.start_hotpool("up", "--port", 0, "--data-dir", "data", log="up.log", env=env)
    eventually(lambda: lab.journal("started"))
    up.send_signal(signal.SIGINT)
    assert up.wait(30) == 0
    assert not lab.processes()


def test_an_engine_that_fails_to_start_shows_its_last_lines(lab):
    result = lab.hotpool("up", "--port", 0, "--data-dir", "data", env=with_vllm(lab, "--fail-start", "OutOfMemory"))
    assert (result.returncode, "OutOfMemory" in result.stderr, "Traceback" in result.stderr) == (1, True, False)
    assert not lab.processes()


def test_url_fronts_a_server_that_already_runs(lab):
    engine = lab.engine("--api-key", "theirs")
    assert Up(lab, "--url", engine.url, env={"HOTPOOL_UPSTREAM_KEY": "theirs"}).paste_python() == ANSWER + "\n"
    assert "theirs" not in (lab.folder / "data" / "up.yaml").read_text()


@pytest.mark.parametrize(
    ("url", "words"), [("http://127.0.0.1:{}", "Cannot reach"), ("127.0.0.1:{}", "must start with")]
)
def test_a_bad_url_gets_one_clear_message(lab, url, words):
    result = lab.hotpool("up", "--port", 0, "--url", url.format(free_port()))
    assert (result.returncode, words in result.stderr, result.stderr.count("\n")) == (1, True, 1)


@pytest.mark.slow
def test_a_failed_install_gets_a_clear_message_and_is_not_taken_for_done(lab):
    nothing_to_install = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(lab.folder), "PIP_CONFIG_FILE": os.devnull}
    result = lab.hotpool(
        "engines", "install", "transformers", env={"HOTPOOL_CACHE": "cache", **nothing_to_install}, timeout=110
    )
    assert (result.returncode, "Could not install" in result.stderr, "Traceback" in result.stderr) == (1, True, False)
    assert not list(lab.folder.glob("cache/engines/*/.complete"))
