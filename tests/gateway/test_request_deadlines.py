"""No connection waits for ever for a request. The gateway runs in this process, so that its patience can be short."""

import asyncio
import io
import json
import ssl
from contextlib import asynccontextmanager, suppress

import pytest
import trustme

from hotpool_core.settings import parse
from hotpool_core.tasks import in_background, wait_for
from hotpool_gateway.http import bodies, protocol
from hotpool_gateway.identity.keys import ServiceKeyRequest
from hotpool_gateway.process import gateway as server
from hotpool_gateway.process import server as listening

HEALTH = b"GET /health HTTP/1.1\r\nhost: h\r\n"
CHAT = b"POST /v1/chat/completions HTTP/1.1\r\nhost: h\r\n"
SIGN_IN = b"POST /console/sign-in HTTP/1.1\r\nhost: h\r\ncontent-type: application/json\r\n"
LONG_BODY = b"content-length: 8000\r\n\r\n"


@pytest.fixture
def serving(tmp_path, monkeypatch):
    monkeypatch.setattr(protocol, "PATIENCE", 1)
    monkeypatch.setattr(bodies, "LONGEST_PAUSE", 1)
    monkeypatch.setattr(server.runtime, "tune", lambda: None)  # it would hold for the tests that follow

    @asynccontextmanager
    async def serving(settings):
        with listening.bind("127.0.0.1", 0) as listener:
            async with server.Gateway.running(parse(settings, folder=tmp_path), listener, io.BytesIO()) as gateway:
                key = (await gateway.keys.create_for_service(ServiceKeyRequest(name="k"))).key
                yield listener.getsockname(), b"authorization: Bearer %b\r\n" % key.encode()

    return serving


async def statuses_until_closed(address, start, trickle=b"", **options):
    async def keep_sending():
        with suppress(ConnectionError):
            while trickle:
                await asyncio.sleep(0.2)
                writer.write(trickle)
                await writer.drain()

    reader, writer = await asyncio.open_connection(*address, **options)
    writer.write(start)
    received = b""
    try:
        async with in_background(keep_sending()):
            with suppress(ConnectionError, ssl.SSLError):
                async with asyncio.timeout(15):
                    while piece := await reader.read(65536):
                        received += piece
    except TimeoutError:
        return "still open"
    finally:
        writer.transport.abort()
    return [int(reply[:3]) for reply in received.split(b"HTTP/1.1 ")[1:]]


async def outcomes(address, cases, **options):
    found = await asyncio.gather(*(statuses_until_closed(address, *sent, **options) for *sent, _ in cases.values()))
    return dict(zip(cases, found, strict=True)), {name: case[-1] for name, case in cases.items()}


async def test_each_way_of_not_finishing_a_request_has_a_deadline(serving, monkeypatch):
    monkeypatch.setattr(protocol, "KEEP_ALIVE", 3)
    async with serving("models: {}") as (address, key):
        found, expected = await outcomes(
            address,
            {
                "nothing": (b"", []),
                "half a head": (HEALTH, [408]),
                "a head that trickles": (HEALTH + b"x: ", b"a", [408]),
                "half a later request": (HEALTH + b"\r\n" + HEALTH, [200, 408]),
                "empty lines after a request": (HEALTH + b"\r\n", b"\r\n", [200]),
                "a body that trickles after a 401": (CHAT + LONG_BODY, b" ", [401]),
                "trailers that trickle after a 401": (
                    CHAT + b"transfer-encoding: chunked\r\n\r\n0\r\nx: ",
                    b"a",
                    [401],
                ),
                "a body that ends after a 401": (CHAT + b"content-length: 1\r\n\r\n", b"\n", [401]),
                "a body that never begins": (CHAT + key + LONG_BODY, [408]),
                "a body that stops": (CHAT + key + LONG_BODY + b"{", [408]),
                "a body that trickles": (CHAT + key + LONG_BODY, b" ", [408]),
                "a sign-in that trickles": (SIGN_IN + LONG_BODY, b" ", [408]),
            },
        )
    assert found == expected


async def test_tls_has_the_same_deadlines_and_one_for_its_handshake(serving, tmp_path):
    authority, trust = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(tmp_path / "both.pem")
    async with serving("{models: {}, tls: {cert: both.pem, key: both.pem}}") as (address, _):
        for found, expected in await asyncio.gather(
            outcomes(address, {"no handshake": (b"", []), "half a handshake": (b"\x16\x03\x01\x02\x00", b"\x01", [])}),
            outcomes(address, {"nothing": (b"", []), "half a head": (HEALTH, [408])}, ssl=trust),
        ):
            assert found == expected


async def test_a_slow_answer_a_steady_upload_and_an_idle_connection_outlast_the_deadline(serving, lab, monkeypatch):
    monkeypatch.setattr(bodies, "LEAST_PROGRESS", 1)
    gate, engine = lab.folder / "go", await asyncio.to_thread(lab.engine)
    body = b'{"model": "m", "messages": [], "script": {"gate": "%b"}}' % bytes(gate)
    head = b"content-length: %d\r\n\r\n" % len(body)

    async with serving(f"models: {{m: {{urls: ['{engine.url}']}}}}") as (address, key):
        connections = [await asyncio.open_connection(*address) for _ in range(3)]
        slow, steady, idle = (writer for _, writer in connections)
        slow.write(CHAT + key + head + body + HEALTH)  # with half of the next request behind it
        steady.write(CHAT + key + head)
        idle.write(HEALTH + b"\r\n")
        await connections[2][0].readuntil(b"}")

        overdue, sent = asyncio.create_task(statuses_until_closed(address, HEALTH)), 0
        while not overdue.done():
            steady.write(body[sent : sent + 1])
            sent += 1
            await asyncio.wait([overdue], timeout=0.2)
        steady.write(body[sent:])
        idle.write(HEALTH + b"\r\n")
        gate.touch()
        for reader, writer in connections:
            assert await wait_for(reader.readline(), 15) == b"HTTP/1.1 200 OK\r\n"
            writer.close()


@pytest.mark.parametrize("tls", [False, True])
async def test_an_unread_reply_counts_as_a_running_request_until_it_is_dropped(serving, lab, monkeypatch, tls):
    authority, trust, engine = trustme.CA(), ssl.create_default_context(), await asyncio.to_thread(lab.engine)
    authority.configure_trust(trust)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(lab.folder / "both.pem")
    settings = {"models": {"m": {"urls": [engine.url]}}, "limits": {"concurrent": 1}}
    settings["tls"] = {"cert": "both.pem", "key": "both.pem"} if tls else None

    async def ask(repeat):
        body = json.dumps({"model": "m", "messages": [], "script": {"tokens": ["x" * 1000], "repeat": repeat}})
        reader, writer = await asyncio.open_connection(*address, ssl=trust if tls else None)
        writer.write(CHAT + key + b"content-length: %d\r\n\r\n%b" % (len(body), body.encode()))
        connections.append(writer)
        return int((await reader.readline()).split()[1])

    async with serving(json.dumps(settings)) as (address, key), asyncio.timeout(60):
        connections = []
        assert [await ask(20_000), await ask(1)] == [200, 429]
        monkeypatch.setattr(protocol, "UNREAD", 0.1)
        while await ask(1) == 429:
            await asyncio.sleep(0.2)
        for writer in connections:
            writer.transport.abort()


async def test_an_address_keeps_only_its_newest_idle_connections(serving, monkeypatch):
    monkeypatch.setattr(listening, "MOST_IDLE", 2)
    monkeypatch.setattr(listening, "IDLE_AFTER", 0)
    async with serving("models: {}") as (address, _), asyncio.timeout(30):
        connections = []
        for _ in range(5):
            connections.append(await asyncio.open_connection(*address))
            connections[-1][1].write(HEALTH + b"\r\n")
            await connections[-1][0].readuntil(b"}")
        assert [await reader.read() for reader, _ in connections[:3]] == [b""] * 3
        for reader, writer in connections[3:]:
            writer.write(HEALTH + b"\r\n")
            assert b"200 OK" in await reader.readuntil(b"}")
        for _, writer in connections:
            writer.close()
