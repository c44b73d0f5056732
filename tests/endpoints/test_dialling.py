"""The link through a real proxy, and over TLS."""

import ssl

import pytest
import trustme

from hotpool_endpoints.node.dialler import _proxy_from_environment
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

pytestmark = pytest.mark.slow


@pytest.fixture
def tls(lab):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(lab.folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(lab.folder / "server.pem")
    verify = ssl.create_default_context(cafile=lab.folder / "ca.pem")
    return {"tls": {"cert": "server.pem", "key": "server.pem"}, "verify": verify}


def test_with_http_proxy_set_the_link_uses_it_and_the_engines_traffic_never_does(lab):
    proxy = Proxy(lab)
    gateway = lab.serve(clusters={"site": {"env": {"HTTP_PROXY": proxy.url}}}, models={"m": lab.model()})
    assert gateway.chat("m").status_code == 200
    assert proxy.requests() == {f"CONNECT 127.0.0.1:{gateway.port}"}


def test_a_link_over_tls_through_a_proxy_is_redialled_while_the_engine_stays_hot(lab, tls):
    proxy = Proxy(lab)
    site = {"proxy": proxy.url, "ca_file": lab.folder / "ca.pem"}
    gateway = lab.serve(clusters={"site": site}, models={"m": lab.model()}, **tls)
    proxy.process.kill()
    gateway.until_replicas(None, connected=False)
    proxy.start()
    assert gateway.chat("m").status_code == 200
    assert len(lab.journal("started")) == 1
    logs = "".join(path.read_text() for path in (lab.folder / "state").rglob("*.log"))
    assert f"through http://127.0.0.1:{proxy.port}" in logs
    assert "word" not in logs


def test_the_operator_learns_why_a_node_cannot_dial(lab, tls):
    wrong_password = Proxy(lab).url.replace("word", "wrong")
    gateway = lab.serve(
        hot=False,
        link={"give_up_after": "500ms"},
        clusters={"no-ca": {}, "bad-proxy": {"proxy": wrong_password}},
        models={"m": lab.model(replicas={"min": 2})},
        **tls,
    )
    assert "CERTIFICATE_VERIFY_FAILED" in gateway.until_replicas("failed", cluster="no-ca")[0]["message"]
    assert "proxy rejected" in gateway.until_replicas("failed", cluster="bad-proxy")[0]["message"]
    assert not lab.journal("started")


@pytest.mark.extended
def test_a_job_that_runs_and_cannot_dial_is_not_said_to_be_loading(lab, tls):
    gateway = lab.serve(hot=False, models={"m": lab.model()}, **tls)
    refused = lab.hotpool("models", env={"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key})
    assert "set SSL_CERT_FILE" in refused.stderr
    card = eventually(lambda: "not reached" in (card := gateway.get("/v1/models/m"))["progress"] and card, 90)
    assert card["expected_ready_at"] is None
    assert all("not reached the gateway" in each["message"] for each in (*gateway.replicas(), *gateway.jobs()))
    trusting = {"HOTPOOL_URL": gateway.url, "HOTPOOL_API_KEY": gateway.key, "SSL_CERT_FILE": "ca.pem"}
    assert "not its `job_id`" in lab.hotpool("admin", "log", gateway.jobs()[0]["job_id"], env=trusting).stderr


def test_a_login_shells_proxy_is_not_used_for_a_gateway_on_this_machine(lab):
    proxy = Proxy(lab)
    gateway = lab.serve(env={"http_proxy": proxy.url}, models={"m": lab.model(), "d": {"urls": [lab.engine().url]}})
    assert [gateway.chat(model).status_code for model in "md"] == [200, 200]
    assert proxy.requests() == set()


@pytest.mark.parametrize(
    ("host", "proxy"), [("gw.alcf.example", None), ("login-1", None), ("example.org", "http://p:1")]
)
def test_no_proxy_may_have_stars(monkeypatch, host, proxy):
    monkeypatch.setenv("https_proxy", "http://p:1")
    monkeypatch.setenv("no_proxy", "localhost, *.alcf.example,login-*")
    assert _proxy_from_environment(f"https://{host}:8443") == proxy
