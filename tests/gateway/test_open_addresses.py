"""Keys do not cross a network in the clear. These gateways listen on every address, but are called on loopback."""

from types import SimpleNamespace

import pytest

from hotpool_core.errors import SettingsError
from hotpool_core.settings import parse
from hotpool_gateway.process.server import require_protection
from tests.support.lab import listens
from tests.support.waiting import eventually

PROXIED = {"trusted_proxies": ["10.0.0.0/8"]}


def serve_everywhere(gateway):
    argv = ["serve", "-c", gateway.config, "--host", "0.0.0.0", "--port", gateway.port]
    gateway.process = gateway.lab.start_hotpool(*argv, log=gateway.log_name)
    eventually(lambda: gateway.process.poll() is not None or listens(gateway.port))
    assert gateway.http.get("/health").status_code == 200


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        (["--host", "0.0.0.0"], "public_url: 'http://inference.example.org'"),
        (["--host", ""], ""),
        (["--host", "0.0.0.0", "--workers", 2], "redis: 'redis://127.0.0.1:1'"),
    ],
)
def test_serving_a_network_without_tls_is_refused(lab, options, settings):
    (lab.folder / "s.yaml").write_text(f"models: {{}}\n{settings}")
    done = lab.hotpool("serve", "-c", "s.yaml", "--port", 0, *options, timeout=30)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert all(word in done.stderr for word in ("0.0.0.0", "`tls`", "`trusted_proxies`", "`public_url`"))


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "192.0.2.7", "fe80::1%eth0"])
def test_any_address_but_loopback_needs_one_of_three_protections(tmp_path, host):
    def check(host, text):
        require_protection(
            SimpleNamespace(getsockname=lambda: (host, 8000)), parse(f"models: {{}}\n{text}", folder=tmp_path)
        )

    with pytest.raises(SettingsError, match="unencrypted"):
        check(host, "")
    for protection in ("tls: {cert: c, key: k}", "trusted_proxies: [10.0.0.1]", "public_url: https://example.org"):
        check(host, protection)
    for loopback in ("127.0.0.1", "127.8.8.8", "::1"):
        check(loopback, "")


def test_the_log_gives_the_true_address_and_no_reload_removes_the_protection(lab):
    serve_everywhere(gateway := lab.gateway(models={}, **PROXIED))
    assert f"listening on http://0.0.0.0:{gateway.port}" in [line["message"] for line in gateway.log()]
    assert "unencrypted" in gateway.reload(trusted_proxies=[])
    assert gateway.reload(trusted_proxies=["10.0.0.1"]) is None
