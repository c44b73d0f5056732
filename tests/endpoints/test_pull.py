"""Staging weights, from a hub on loopback that answers as Hugging Face's does."""

import hashlib
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.support.pbs import Pbs

pytestmark = pytest.mark.slow

COMMIT = "a" * 40
FILES = {"org/plain": "model.safetensors", "org/pickled": "pytorch_model.bin", "org/gated": "model.safetensors"}


class Hub(BaseHTTPRequestHandler):
    def do_GET(self):
        model = next(name for name in FILES if name in self.path)
        files = ["config.json", FILES[model]]
        if "/tree/" in self.path:
            body = [
                {"type": "file", "path": name, "size": 2, "oid": hashlib.sha1(name.encode()).hexdigest()}
                for name in files
            ]
        elif self.path.startswith("/api/"):
            body = {"id": model, "sha": COMMIT, "siblings": [{"rfilename": name} for name in files]}
        else:
            body = {}
        gated, text = model == "org/gated" and "/resolve/" in self.path, json.dumps(body).encode()
        self.send_response(401 if gated else 200)
        tag = hashlib.sha1(self.path.rpartition("/")[2].encode()).hexdigest()
        headers = {"x-error-code": "GatedRepo"} if gated else {"x-repo-commit": COMMIT, "etag": f'"{tag}"'}
        for name, value in (headers | {"content-length": len(text)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(text if self.command == "GET" else b"")

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(lab):
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        cache = {"HF_HOME": str(lab.folder / "hf"), "HF_HUB_CACHE": str(lab.folder / "hf" / "hub")}
        yield cache | {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HUB_DISABLE_TELEMETRY": "1"}
        server.shutdown()


def test_a_pull_completes_one_that_was_interrupted(lab, hub):
    (blobs := lab.folder / "hf" / "hub" / "models--org--plain" / "blobs").mkdir(parents=True)
    (blobs / "0123.45ab.incomplete").touch()
    cluster = Pbs(lab).settings(lab, gpus=1)
    cluster["env"] |= hub
    config = lab.gateway(clusters={"c": cluster}, models={"org/plain": {"executable": "true"}}).config
    assert "A download was interrupted" in lab.hotpool("check", "-c", config).stdout
    pulled = lab.hotpool("site", "pull", "-c", config, "--cluster", "c")
    checked = lab.hotpool("check", "-c", config)
    assert (pulled.returncode, checked.returncode) == (0, 0), pulled.stderr + checked.stdout


@pytest.mark.parametrize(
    ("model", "advice"), [("org/pickled", "hf download org/pickled"), ("org/gated", "hf auth login")]
)
def test_a_model_that_cannot_be_pulled_gets_advice_that_fits(lab, hub, model, advice):
    said = lab.hotpool("site", "pull", model, env=hub | {"HF_HUB_OFFLINE": "0"}).stderr
    assert (advice in said, "network" in said) == (True, False), said
