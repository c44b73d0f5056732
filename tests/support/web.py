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


class LoopbackServer(ThreadingHTTPServer):
    """Serves in a thread from when it is made until `stop`."""

    request_queue_size = 128

    def __init__(self, handler):
        super().__init__(("127.0.0.1", 0), handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=[0.05], daemon=True).start()

    def stop(self):
        self.shutdown()
        self.server_close()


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

        self._server = LoopbackServer(Handler)
        self.url = self._server.url
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.stop()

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
