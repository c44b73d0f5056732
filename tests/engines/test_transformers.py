"""`hotpool up` with the real `transformers serve`."""

import stat
from pathlib import Path

import pytest

from hotpool.cli.operator.presets import SMOLLM
from hotpool_endpoints.engines.install import TRANSFORMERS
from tests.support.lab import QUESTION
from tests.support.programs import require_engine
from tests.support.up import Up

pytestmark = [pytest.mark.engine, pytest.mark.timeout(600)]


@pytest.fixture(autouse=True)
def _installed():
    require_engine(TRANSFORMERS)


def assert_private(lab):
    """The engine listens on no port, only on sockets in folders that other users cannot enter."""
    engine = [process for process in lab.processes() if str(TRANSFORMERS.folder) in " ".join(process.cmdline())]
    assert [c.laddr for process in engine for c in process.net_connections("inet") if c.status == "LISTEN"] == []
    sockets = {Path(c.laddr) for process in engine for c in process.net_connections("unix") if c.laddr}
    assert {stat.S_IMODE(socket.parent.stat().st_mode) for socket in sockets} == {0o700}, sockets


def test_a_real_model_answers_on_a_private_socket(lab):
    up = Up(lab, "--engine", "transformers", timeout=300)
    assert up.paste_python().strip()
    request = {"model": SMOLLM, "messages": QUESTION, "temperature": 0, "max_tokens": 20}
    chunks = list(up.openai.chat.completions.create(**request, stream=True))
    assert "Paris" in "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
    assert {chunk.model for chunk in chunks} == {SMOLLM}
    assert_private(lab)
    assert up.interrupt() == 0
    assert not lab.processes()


def test_a_failed_download_gets_a_clear_message(lab):
    result = lab.hotpool("up", "--port", 0, "--engine", "transformers", "--model", "nobody/nothing")
    assert result.returncode == 1
    assert "Could not download nobody/nothing" in result.stderr
    assert "Traceback" not in result.stderr
