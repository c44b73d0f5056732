"""A small threaded HTTP server for stand-ins, whose state a test can reach directly."""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Request:
    method: str
    path: str
    query: dict
    headers: object
    body: bytes

    @property
    def form(self):
        return dict(parse_qsl(self.body.decode()))

    @property
    def json(self):
        return json.loads(self.body)


class Refusal(Exception):
    def __init__(self, status, **body):
        self.status, self.body = status, body


class Redirect(str):
    """A reply that sends a browser to this URL."""


class StandIn:
    """`routes` maps "METHOD /pattern" to a function of the request and the pattern's groups, which returns JSON."""

    def __init__(self, routes):
        self.routes = routes
        self.requests = []
        self.down = False
        self.answering = threading.Event()  # clear it to make requests hang
        self.answering.set()

    def __enter__(self):
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("content-length", 0)))
                status, reply = answer(Request(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body))
                self.send_response(302 if isinstance(reply, Redirect) else status)
                if isinstance(reply, Redirect):
                    self.send_header("location", reply)
                self.send_header("content-type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(reply).encode())

            do_POST = do_PUT = do_GET

            def log_message(self, *_):
                pass

        class Server(ThreadingHTTPServer):
            request_queue_size = 128

        self._server = Server(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=[0.05], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def _answer(self, request):
        self.requests.append(request)
        self.answering.wait()
        if self.down:
            return 503, {"code": "SERVICE_UNAVAILABLE", "message": "Service unavailable"}
        for pattern, handler in self.routes.items():
            if match := re.fullmatch(pattern, f"{request.method} {request.path}"):
                try:
                    return 200, handler(request, *match.groups())
                except Refusal as refusal:
                    return refusal.status, refusal.body
        return 404, {"code": "NOT_FOUND", "message": f"no route {request.method} {request.path}"}
