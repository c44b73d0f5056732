"""The engine client against servers that write given bytes, as servers other than vLLM may."""

import asyncio
import gzip
import socket
import ssl
import tempfile
import threading
from contextlib import aclosing, asynccontextmanager, closing, suppress
from pathlib import Path

import pytest
import trustme
import uvloop

from hotpool_core.exchange import UpstreamFailed
from hotpool_endpoints.engine_client import EngineClient

OK = b"HTTP/1.1 200 OK\r\nContent-Type: text/plain\r\n"
HELLO = OK + b"Content-Length: 5\r\n\r\nhello"


class Server:
    """It answers each request with the next of `replies`, and hangs up after the last."""

    def __init__(self, replies):
        self.replies, self.heads, self.connections = list(replies), [], 0
        self.hung_up = asyncio.Event()

    async def serve(self, reader, writer):
        self.connections += 1
        with suppress(asyncio.IncompleteReadError, OSError), closing(writer):
            while self.replies:
                self.heads.append((await reader.readuntil(b"{}")).decode())
                writer.write(self.replies.pop(0))
                await writer.drain()
        self.hung_up.set()


@asynccontextmanager
async def answering(*replies, root="http://127.0.0.1:{}", tls=None, **options):
    server = Server(replies)
    async with await asyncio.start_server(server.serve, "127.0.0.1", 0, ssl=tls) as listener:
        url = root.format(listener.sockets[0].getsockname()[1])
        async with aclosing(EngineClient(url, **options)) as client:
            yield client, server


async def post(client, **headers):
    with closing(await client.post("/v1/score", headers, b"{}")) as reply:
        body = b""
        while not reply.finished:
            body += await reply.read()
        return reply.status, reply.headers, body


@pytest.mark.parametrize(
    "reply",
    [
        HELLO,
        OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n3\r\nllo\r\n0\r\n\r\n",
        b"HTTP/1.0 200 OK\r\ncontent-type: text/plain\r\n\r\nhello",
        b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + HELLO,
        OK + b"Content-Encoding: gzip\r\nConnection: close\r\n\r\n" + gzip.compress(b"hello", mtime=0),
    ],
)
async def test_each_way_to_frame_a_reply_is_read(reply):
    async with answering(reply) as (client, _):
        assert await post(client) == (200, {"content-type": "text/plain"}, b"hello")


@pytest.mark.parametrize(
    "reply",
    [b"", b"SSH-2.0\r\n", HELLO[:-1], OK + b"Transfer-Encoding: chunked\r\n\r\n2\r\nhe\r\n", OK + b"x: y" * (1 << 19)],
    ids=["nothing", "not HTTP", "short", "no last chunk", "endless head"],
)
async def test_a_reply_that_is_not_whole_is_an_error_and_is_not_asked_for_again(reply):
    async with answering(reply) as (client, server):
        with pytest.raises(UpstreamFailed):
            await post(client)
        assert (server.connections, client.work.open, client.work.failures_in_a_row) == (1, 0, 1)


async def test_a_connection_is_used_again_after_a_reply_larger_than_its_buffer():
    large = OK + b"Content-Length: 5000000\r\n\r\n" + b"x" * 5_000_000
    async with answering(large, HELLO) as (client, server):
        assert [len((await post(client))[2]) for _ in range(2)] == [5_000_000, 5]
        assert server.connections == 1


async def test_an_answer_that_nobody_asked_for_reaches_no_later_request():
    async with answering(HELLO + HELLO.replace(b"hello", b"stray"), HELLO) as (client, server):
        assert [(await post(client))[2] for _ in range(2)] == [b"hello", b"hello"]
        assert server.connections == 2


async def test_an_idle_connection_is_closed(monkeypatch):
    monkeypatch.setattr("hotpool_endpoints.connections._KEEP_ALIVE", 0.2)
    async with answering(HELLO, HELLO) as (client, server):
        await post(client)
        await server.hung_up.wait()
        assert server.replies == [HELLO]


async def test_the_urls_path_and_password_are_sent():
    async with answering(HELLO, root="http://me:p%40ss@127.0.0.1:{}/my models") as (client, server):
        await post(client, traceparent="00-1")
    lines = server.heads[0].split("\r\n")
    assert lines[0] == "POST /my%20models/v1/score HTTP/1.1"
    assert {"authorization: Basic bWU6cEBzcw==", "traceparent: 00-1"} < set(lines)
    assert [line.rpartition(":")[0] for line in lines if line.startswith("host")] == ["host: 127.0.0.1"]


@pytest.mark.parametrize("value", ["a\r\nx-other: b", "a\nb", "a\rb"])
async def test_a_header_cannot_add_another(value):
    async with answering(HELLO) as (client, server):
        with pytest.raises(ValueError, match="line break"):
            await post(client, traceparent=value)
        assert server.heads == []


async def test_a_servers_certificate_is_checked(monkeypatch, tmp_path):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    async with answering(HELLO, root="https://127.0.0.1:{}", tls=tls) as (client, _):
        with pytest.raises(UpstreamFailed, match="SSLCertVerificationError"):
            await post(client)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    async with answering(HELLO, root="https://127.0.0.1:{}", tls=tls) as (client, _):
        assert (await post(client))[2] == b"hello"


@pytest.mark.parametrize("framing", [b"Content-Length: 700000", b"Connection: close"])
def test_a_slow_reader_gets_all_that_a_tls_server_sent_before_it_hung_up(monkeypatch, tmp_path, framing):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))

    def serve():
        with tls.wrap_socket(listener.accept()[0], server_side=True) as client:
            while not client.recv().endswith(b"{}"):
                pass
            client.sendall(OK + framing + b"\r\n\r\n" + b"x" * 700_000)

    async def read_late():
        async with aclosing(EngineClient(f"https://127.0.0.1:{listener.getsockname()[1]}")) as client:
            with closing(await client.post("/v1/score", {}, b"{}")) as reply:
                await asyncio.to_thread(server.join)
                size = 0
                while not reply.finished:
                    size += len(await reply.read())
                return size

    with socket.create_server(("127.0.0.1", 0)) as listener:
        (server := threading.Thread(target=serve)).start()
        assert uvloop.run(read_late()) == 700_000


async def test_a_host_name_that_cannot_exist_is_an_engine_error():
    async with aclosing(EngineClient("http://a..b:1")) as client:
        with pytest.raises(UpstreamFailed):
            await post(client)


async def test_requests_wait_their_turn_at_a_socket_whose_backlog_is_full():
    async def answer(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"HTTP/1.1 200 OK\r\ncontent-length: 0\r\nconnection: close\r\n\r\n")
        writer.close()

    with socket.socket(socket.AF_UNIX) as listener, tempfile.TemporaryDirectory() as folder:
        listener.bind(str(path := Path(folder, "engine")))
        listener.listen(2)
        client = EngineClient("http://localhost", socket=path)
        everyone = asyncio.gather(*(client.get("/") for _ in range(40)))
        await asyncio.wait([everyone], timeout=0.1)
        async with await asyncio.start_unix_server(answer, sock=listener, backlog=2):
            assert {status for status, _ in await everyone} == {200}
