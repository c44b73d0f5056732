"""Another user of a node can reach its ports, and read its process list."""

import stat
import sys
from pathlib import Path

import httpx2
import psutil
import pytest

from tests.support.lab import QUESTION, ROOT, SCRIPTED


@pytest.mark.slow
def test_a_command_with_a_port_gets_a_key_that_only_its_node_knows(lab):
    # Like many real servers, it reads its key from a variable, and prints its settings.
    server = f"""import os, runpy, sys
print("api_key:", os.environ["API_KEY"], flush=True)
sys.argv += ["--api-key", os.environ["API_KEY"]]
runpy.run_module("{SCRIPTED[-1]}", run_name="__main__")"""
    (lab.folder / "server.py").write_text(server)
    model = lab.model(env={"API_KEY": "{key}"}, replicas={"min": 2})
    model["command"][1:3] = [str(lab.folder / "server.py")]
    gateway = lab.serve(models={"m": model})
    gateway.until_replicas("ready", 2)
    assert gateway.chat("m").status_code == 200

    engines = lab.journal("started")
    keys = {engine["env"]["API_KEY"] for engine in engines}
    assert len(keys - {"{key}"}) == 2
    for engine in engines:
        [port] = {c.laddr.port for c in psutil.Process(engine["pid"]).net_connections() if c.status == "LISTEN"}
        body = {"model": "m", "messages": QUESTION}
        assert (
            httpx2.post(f"http://127.0.0.1:{port}/v1/chat/completions", json=body, trust_env=False).status_code == 401
        )

    gateway.chat("m", script={"fault": "exit"})
    message = gateway.until_replicas("failed")[0]["message"]
    assert "api_key: {key}" in message
    seen = [message, *(path.read_text() for path in lab.folder.rglob("*.log"))]
    seen += [word for argv in lab.command_lines().values() for word in argv]
    assert not any(key in text for key in keys for text in seen)


def test_a_commands_key_may_be_an_argument(lab):
    assert lab.serve(models={"m": lab.model("--api-key", "{key}")}).chat("m").status_code == 200
    [engine] = lab.journal("started")
    assert engine["argv"][-1] != "{key}"


@pytest.mark.slow
def test_transformers_gets_a_socket_in_a_bare_container_and_keeps_the_sites_python_settings(lab):
    """The program is as much of `transformers serve` as listens. It fails unless the site's own hook has run too."""
    program = lab.folder / "transformers"
    program.write_text(f"""#!{sys.executable}
import os, sys, uvicorn
from starlette.responses import JSONResponse
assert os.path.exists({str(lab.folder / "ran")!r})
uvicorn.Server(uvicorn.Config(JSONResponse({{}}), host=sys.argv[-1], interface="asgi3", lifespan="off")).run()
""")
    program.chmod(0o755)
    guard = (ROOT / "tests" / "support" / "site" / "sitecustomize.py").read_text()
    (lab.folder / "sitecustomize.py").write_text(f"{guard}open({str(lab.folder / 'ran')!r}, 'w').close()")
    env = lab.job_env | {"PYTHONPATH": lab.folder}
    container = ["env", "-i", *(f"{name}={value}" for name, value in env.items())]
    model = {"engine": "transformers", "executable": program, "clusters": {"local": {"container": container}}}
    lab.serve(models={"m": model})
    [engine] = [process for process, argv in lab.command_lines().items() if argv[1:2] == [str(program)]]
    assert not engine.net_connections("inet")
    assert stat.S_IMODE(Path(engine.cmdline()[-1]).parent.stat().st_mode) == 0o700
