"""What other clients than OpenAI's SDK send: offers of HTTP/2, compressed bodies, and a browser's questions."""

import gzip
import http.client
import json
import socket
import subprocess
import zlib

import pytest

from hotpool_gateway.http.compression import zstd
from tests.support.lab import ANSWER, QUESTION, text_of
from tests.support.programs import require

CHAT, SITE = "/v1/chat/completions", "https://notebooks.example.org"
BODY = json.dumps({"model": "direct", "messages": QUESTION, "padding": "ab" * 400_000}).encode()
PACKERS = {"gzip": gzip.compress, "deflate": zlib.compress, "zstd": zstd.compress}


def post(service, content, encoding, path=CHAT, **headers):
    headers = {"content-encoding": encoding, "content-type": "application/json"} | headers
    return service.http.post(path, content=content, headers=headers)


@pytest.mark.parametrize("chunked", [False, True])
def test_an_offer_of_http_2_is_declined_and_the_request_answered(service, chunked):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: h\r\nAuthorization: Bearer {service.key}\r\n"
    head += "Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AAEAAEAAAAIAAAAB\r\n"
    framed = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b\r\n0\r\n\r\n" if chunked else b"Content-Length: %d\r\n\r\n%b"
    with socket.create_connection(("127.0.0.1", service.port), timeout=30) as connection:
        for _ in range(2):
            connection.sendall(head.encode() + framed % (len(BODY), BODY))
            with http.client.HTTPResponse(connection) as reply:
                reply.begin()
                assert json.loads(reply.read())["choices"][0]["message"]["content"] == ANSWER


@pytest.mark.slow
def test_curl_may_ask_for_http_2(service):
    command = [require("curl"), "-sf", "--noproxy", "*", "--http2", "--oauth2-bearer", service.key, "--json", "@-"]
    assert ANSWER.encode() in subprocess.check_output([*command, service.url + CHAT], input=BODY)


@pytest.mark.parametrize("encoding", PACKERS)
def test_a_compressed_body_is_unpacked_within_the_limit(service, encoding):
    pack = PACKERS[encoding]
    for packed in (pack(BODY), pack(BODY[:500_000]) + pack(BODY[500_000:])):
        reply = post(service, iter([packed[:7], packed[7:]]), encoding.upper())
        [seen] = service.lab.journal("request", id=reply.headers["x-request-id"])
        assert seen["body"]["padding"] == "ab" * 400_000
    assert post(service, pack(b'{"name": "packed"}'), encoding, "/v1/keys").json()["name"] == "packed"
    bad = [pack(b" " * (1 << 20)) * 1000, pack(BODY)[:-3], BODY]
    codes = [post(service, content, encoding).json()["error"]["code"] for content in bad]
    assert codes == ["request_too_large", "invalid_encoding", "invalid_encoding"]


def test_another_compression_is_refused_by_name(service):
    reply = post(service, b"...", "br")
    assert (reply.status_code, reply.headers["accept-encoding"]) == (415, "gzip, deflate, zstd")


def test_a_listed_site_may_call_from_a_browser_but_never_with_cookies(service):
    def preflight(origin, path=CHAT):
        asks = {
            "access-control-request-method": "POST",
            "access-control-request-headers": "authorization,x-stainless-os",
        }
        with service.http_as(None) as browser:
            return browser.options(path, headers={"origin": origin, **asks})

    replies = [preflight(SITE), service.chat("direct", {"origin": SITE}), service.chat("none", {"origin": SITE})]
    replies.append(service.chat("direct", {"origin": SITE}, stream=True))
    assert [reply.status_code for reply in replies] == [200, 200, 404, 200]
    assert {reply.headers["access-control-allow-origin"] for reply in replies} == {SITE}
    assert not any("access-control-allow-credentials" in reply.headers for reply in replies)
    assert "x-stainless-os" in replies[0].headers["access-control-allow-headers"]
    assert "x-request-id" in replies[1].headers["access-control-expose-headers"]
    assert text_of(replies[3].text) == ANSWER
    others = [preflight("https://example.org"), service.chat("direct", {"origin": "null"})]
    others.append(preflight(SITE, "/console/api/v1/keys"))
    assert not any("access-control-allow-origin" in reply.headers for reply in others)
