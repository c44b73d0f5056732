"""What a stranger's connection can make the gateway hold, and for how long."""

import http.client
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

from tests.support.lab import QUESTION

HEALTH = b"GET /health HTTP/1.1\r\nhost: h\r\n"
SIGN_IN = b"POST /console/sign-in HTTP/1.1\r\nhost: h\r\ncontent-type: application/json\r\n"
CHUNKED = SIGN_IN + b"transfer-encoding: chunked\r\n\r\n"
MOST = 50 << 20


def connect(service):
    return socket.create_connection(("127.0.0.1", service.port), timeout=10)


def reply_on(connection):
    with http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return reply.status, json.loads(reply.read())


def send_until_refused(connection, start, piece):
    """Returns the bytes that were taken, most of them by the kernel's buffers."""
    sent = 0
    with suppress(ConnectionError):
        connection.sendall(start)
        while sent < MOST:
            sent += len(block := piece * (65536 // len(piece)))
            connection.sendall(block)
    return sent


def test_what_has_no_end_is_refused_early(service):
    def outcome(case):
        with connect(service) as connection:
            if send_until_refused(connection, *case[:2]) >= MOST:
                return "all was taken"
            status, body = reply_on(connection)
        assert "at most" in body["error"]["message"]
        return status

    line = b"x-more: %b\r\n" % (b"a" * 1000)
    cases = {
        "a URL": (b"GET /", b"a", 414),
        "header lines": (HEALTH, line, 431),
        "one header": (HEALTH + b"x-long: ", b"a", 431),
        "empty lines": (b"", b"\r\n", 431),
        "trailers": (CHUNKED + b"1\r\n{\r\n0\r\n", line, 431),
        "a chunk's extension": (CHUNKED + b"1;", b"a", 431),
    }
    with ThreadPoolExecutor(len(cases)) as threads:
        found = dict(zip(cases, threads.map(outcome, cases.values()), strict=True))
    assert found == {name: case[2] for name, case in cases.items()}


def test_the_limits_are_exact_also_on_a_kept_connection(service):
    def status(url=b"/health", headers=b""):
        with connect(service) as connection:
            connection.sendall(HEALTH + b"\r\n")
            reply_on(connection)
            connection.sendall(b"GET %b HTTP/1.1\r\n%b\r\n" % (url, headers))
            return reply_on(connection)[0]

    assert [status(url=b"/health?".ljust(size, b"a")) for size in (16_384, 16_385)] == [200, 414]
    assert [status(headers=b"x: %b\r\n" % (b"a" * (size - 1))) for size in (65_536, 65_537)] == [200, 431]
    assert [status(headers=b"x: a\r\n" * count) for count in (200, 201)] == [200, 431]


def test_requests_that_are_sent_ahead_without_end_do_not_pile_up(service):
    with connect(service) as connection:
        connection.sendall((HEALTH + b"\r\n") * 8 + HEALTH + b"connection: close\r\n\r\n")
        assert connection.makefile("rb").read().count(b"200 OK") == 9
    with connect(service) as connection:
        assert send_until_refused(connection, b"", HEALTH + b"\r\n") < MOST


def test_a_large_body_is_not_taken_for_headers(service):
    body = json.dumps({"model": "direct", "messages": QUESTION, "padding": "a" * 2_000_000}).encode()
    for content in (body, (body[start : start + 100] for start in range(0, len(body), 100))):
        assert service.http.post("/v1/chat/completions", content=content).status_code == 200
