"""A real HTTP server that answers as vLLM does, with timing and faults that each request sets in a `script` field.

It also takes vLLM's command line, so it can stand in for `vllm serve`. What it sees is appended to `--journal`.
"""

import argparse
import asyncio
import hashlib
import itertools
import json
import os
import subprocess
import sys
import time
from dataclasses import dataclass, field
from pathlib import Path

import uvloop
from aiohttp import web

from hotpool_endpoints.vllm_hooks import JOURNAL_HEADER, WEIGHTS
from tests.support import recordings, scripted_kinds, tool_calls
from tests.support.journalled import answer_with_journal

TOKENS = ["The", " capital", " of", " France", " is", " Paris", "."]
ROUTES = [
    *("/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/responses"),
    *("/v1/messages", "/v1/messages/count_tokens", "/v1/rerank", "/v1/score", "/tokenize"),
    *("/classify", "/pooling", "/detokenize"),
]


@dataclass
class Script:
    tokens: list = field(default_factory=lambda: TOKENS)
    repeat: int = 1  # say the tokens this many times
    prompt_tokens: int = 37
    delay: float = 0  # before each token
    gate: str | None = None  # wait for this file: before a plain reply, or after `gate_after` events of a stream
    gate_after: int = 0
    gather: int = 0  # wait until this many requests are in the engine
    fault: str | None = None  # after `fault_after` events: `abort`, `exit`, `error` (an event) or `end` (cleanly)
    fault_after: int = 0
    fails_on: str | None = None  # other engines than the one with this `--name` have no fault
    given_up: bool = False  # end the answer in good order, but as vLLM does one that it aborts
    status: int | None = None  # answer with this status and `body`
    body: str = ""
    pieces: list | None = None  # a stream of exactly these writes, in Latin-1
    calls: list = field(default_factory=list)  # tool calls to make in place of the tokens, each [name, arguments]
    think: float = 0  # before the answer begins
    compute: float = 0  # likewise, but using the processor
    turns: list | None = None  # one of these scripts, by how many turns of calls there were since the user last spoke
    models: dict | None = None  # another script, for these models
    only_on: str | None = None  # other engines than the one with this `--name` ignore the script
    echo: bool = False  # answer a chat with its last message, a token for each character, within `max_tokens`
    exact: bool = True  # false for an answer that cannot be continued, as one with a grammar


class Engine:
    def __init__(self, options):
        self.options = options
        self.running = 0
        self.asleep = False
        self.gathered = asyncio.Event()
        self.used_connections = {}
        self.capacity = asyncio.Semaphore(options.capacity)

    def note(self, event, **details):
        if self.options.journal:
            with Path(self.options.journal).open("ab", buffering=0) as journal:
                line = {"event": event, "engine": self.options.name, "pid": os.getpid(), **details}
                line |= {"time": time.time(), "model": self.options.served_model_name}
                journal.write(json.dumps(line).encode() + b"\n")

    async def health(self, request):
        loaded = self.options.healthy_when is None or self.options.healthy_when.exists()
        if not loaded:
            self.note("unhealthy")
        return web.Response(status=200 if loaded else 503)

    async def models(self, request):
        listing = recordings.reply("models")
        only = self.options.serves_only
        listing["data"][0]["id"] = only.read_text() if only else self.options.served_model_name
        return web.json_response(listing)

    async def weights(self, request):
        return web.Response(text=hashlib.sha256(self.options.weights.encode()).hexdigest()[:16])

    async def metrics(self, request):
        return web.Response(body=recordings.recorded("metrics_busy"))

    async def switch(self, request):
        """As vLLM's `/sleep` and `/wake_up`, which it has only in its mode for development."""
        event = "sleep" if request.path == "/sleep" else "wake"
        self.note(event, running=self.running, query=request.query_string)
        if self.options.fail == event:
            return web.json_response({"error": {"message": "CUDA out of memory"}}, status=500)
        self.asleep = event == "sleep"
        return web.json_response({"status": "sleeping" if self.asleep else "awake"})

    async def infer(self, request):
        if self.asleep:
            self.note("request while asleep")
            await asyncio.Future()
        if self.options.api_key and request.headers.get("authorization") != f"Bearer {self.options.api_key}":
            return web.json_response({"error": "Unauthorized"}, status=401)
        raw, size = await request.read(), int(request.headers.get(JOURNAL_HEADER, 0))
        body = json.loads(raw[size:])
        identity = request.headers.get("x-request-id")
        if self.options.serves_only and body["model"] != self.options.serves_only.read_text():
            error = {"message": f"The model `{body['model']}` does not exist.", "type": "NotFoundError", "code": 404}
            return web.json_response({"error": error}, status=404)
        if self.options.no_queue and self.capacity.locked():
            return web.json_response({"error": {"message": "The server is busy."}}, status=503)
        if self.options.broken_when and self.options.broken_when.exists():
            self.note("refused", id=identity)
            return web.json_response({"error": {"message": "CUDA error"}}, status=500)
        while self.options.stuck_when and self.options.stuck_when.exists() and request.path != "/tokenize":
            await asyncio.sleep(0.02)
        if identity == "hotpool-trial":
            self.note("trial", path=request.path)
            async with self.capacity:
                return await self.answer(request, body, Script())
        if self.options.close_reused and self.used_connections.setdefault(request.protocol, body) is not body:
            self.note("closed a reused connection")
            request.transport.abort()
            return web.Response()
        script = Script(
            **body.get("script", json.loads(self.options.script.read_text()) if self.options.script else {})
        )
        script = Script(**script.models[body["model"]]) if body["model"] in (script.models or ()) else script
        if script.turns:
            script = Script(**script.turns[min(tool_calls.turns_taken(body), len(script.turns) - 1)])
        if script.only_on not in (None, self.options.name):
            script = Script()
        if script.fails_on not in (None, self.options.name):
            script.fault = None
        self.note(
            "request",
            id=identity,
            path=request.path,
            query=request.query_string,
            headers=dict(request.headers),
            body=body,
        )
        self.running += 1
        try:
            async with self.capacity:
                return await self.answer(request, body, script)
        except (asyncio.CancelledError, ConnectionError):
            self.note("abandoned", id=identity)
            raise
        finally:
            self.running -= 1

    async def answer(self, request, body, script):
        if script.gather:
            if self.running >= script.gather:
                self.gathered.set()
            await self.gathered.wait()
        if script.status:
            return web.Response(status=script.status, text=script.body, content_type="application/json")
        answer = recordings.Answer(request.path, body, script.tokens * script.repeat, script.prompt_tokens)
        if script.echo:
            answer = recordings.Echo(request.path, body, script.prompt_tokens)
        if script.calls and body.get("tool_choice") != "none":
            answer = tool_calls.Calling(request.path, body, script.calls, script.prompt_tokens)
        if script.given_up:
            answer = recordings.Aborted(answer)
        if script.compute:
            await asyncio.to_thread(compute_until, time.monotonic() + script.compute)
        if script.think:
            await asyncio.sleep(script.think)
        if JOURNAL_HEADER in request.headers and (body.get("stream") or script.delay):  # a quick reply comes as usual
            return await self.with_journal(request, body, answer, script)
        if body.get("stream"):
            return await self.stream(request, answer, script)
        await self.gate(script)
        if script.delay:
            await asyncio.sleep(script.delay * len(answer.tokens))
        if script.fault:
            await self.fail(request, None, script)
        return web.Response(body=answer.plain(), content_type="application/json")

    async def with_journal(self, request, body, answer, script):
        """Gates and faults count tokens here, and are passed by if that token is replayed."""
        response, identity, generated = web.StreamResponse(), request.headers.get("x-request-id"), []

        async def send(message):
            if "status" in message:
                response.set_status(message["status"])
                response.headers["content-type"] = dict(message["headers"])[b"content-type"].decode()
                await response.prepare(request)
            else:
                await response.write(message["body"])

        async def generate(number):
            if not generated:
                self.note("generating", id=identity, after=number)
                generated.append(number)
            if number == script.gate_after:
                await self.gate(script)
            if script.fault and number == script.fault_after:
                await self.fail(request, response, script)
                raise ConnectionResetError
            if script.delay:
                await asyncio.sleep(script.delay)

        earlier = (await request.read())[: int(request.headers[JOURNAL_HEADER])]
        await answer_with_journal(answer, earlier, send, generate, streams=body.get("stream"), exact=script.exact)
        self.note("finished", id=identity)
        return response

    async def stream(self, request, answer, script):
        response = web.StreamResponse(headers={"content-type": "text/event-stream; charset=utf-8"})
        await response.prepare(request)
        before, tokens, after = (
            ([], [p.encode("latin-1") for p in script.pieces], []) if script.pieces else answer.stream()
        )
        before = list(before)
        for sent, piece in enumerate(itertools.chain(before, tokens, after)):
            if sent == script.gate_after:
                await self.gate(script)
            if script.fault and sent == script.fault_after:
                await self.fail(request, response, script)
                return response
            if script.delay and len(before) <= sent < len(before) + len(tokens):
                await asyncio.sleep(script.delay)
            await response.write(piece)
        self.note("finished", id=request.headers.get("x-request-id"))
        return response

    async def gate(self, script):
        while script.gate and not Path(script.gate).exists():
            await asyncio.sleep(0.02)

    async def fail(self, request, response, script):
        if script.fault == "exit":
            print("CUDA error: an illegal memory access was encountered", flush=True)
            os._exit(1)
        if script.fault == "abort":
            request.transport.close()
        if script.fault == "error":
            error = {"error": {"message": "EngineCore died", "type": "InternalServerError", "param": None, "code": 500}}
            await response.write(recordings.sse(error) + recordings.DONE)


def compute_until(end):
    while time.monotonic() < end:
        pass


async def main(options):
    engine = Engine(options)
    worker = subprocess.Popen(["sleep", "600"]).pid if options.worker else None
    engine.note("started", argv=sys.argv[1:], env=dict(os.environ), worker=worker)
    print("The scripted engine is loading.", flush=True)
    if options.headless:
        await asyncio.Future()
    if options.no_sleep_mode and "--enable-sleep-mode" in sys.argv:
        sys.exit("Value error, Sleep mode is not supported on current platform.")
    if options.fail_start:
        sys.exit(f"Loading weights\n{options.fail_start}")
    app = web.Application(client_max_size=1 << 30)
    app.router.add_get(options.health, engine.health)
    app.router.add_get(f"{options.prefix or '/v1'}/models", engine.models)
    if not options.no_metrics:
        app.router.add_get("/metrics", engine.metrics)
    if options.version:
        app.router.add_get("/version", lambda request: web.json_response({"version": options.version}))
    if options.weights:
        app.router.add_get(WEIGHTS, engine.weights)
    for path in () if options.no_openai else ROUTES:
        app.router.add_post(options.prefix + path.removeprefix("/v1") if options.prefix else path, engine.infer)
    scripted_kinds.add_routes(app, engine)
    if options.sleeps or os.environ.get("VLLM_SERVER_DEV_MODE") == "1":
        for path in ("/sleep", "/wake_up"):
            app.router.add_post(path, engine.switch)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True)
    await runner.setup()
    address = (web.UnixSite, options.uds) if options.uds else (web.TCPSite, "127.0.0.1", options.port)
    await address[0](runner, *address[1:], backlog=4096).start()
    await asyncio.Future()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(allow_abbrev=False)
    parser.add_argument("--port", type=int)
    parser.add_argument("--uds", "--host")
    parser.add_argument("--headless", action="store_true")
    parser.add_argument("--served-model-name", default="scripted")
    parser.add_argument("--name", default="engine")
    parser.add_argument("--journal", help="empty for none")
    parser.add_argument("--api-key", default=os.environ.get("VLLM_API_KEY"))
    parser.add_argument("--version", help="of the vLLM that it passes for")
    parser.add_argument("--health", default="/health")
    parser.add_argument("--healthy-when", type=Path, help="a file that exists while the engine is healthy")
    parser.add_argument("--broken-when", type=Path, help="while this file exists, every request gets 500")
    parser.add_argument("--stuck-when", type=Path, help="while this file exists, no request is begun")
    parser.add_argument("--script", type=Path, help="a JSON file, for requests that bring no script")
    parser.add_argument("--capacity", type=int, default=1 << 20)
    parser.add_argument("--no-queue", action="store_true", help="over its capacity, a request gets 503")
    parser.add_argument("--no-metrics", action="store_true", help="count no tokens, as other engines than vLLM")
    parser.add_argument("--serves-only", type=Path, help="a file with the one model's name that it answers to")
    parser.add_argument("--fail-start", help="exit at once, with these words")
    parser.add_argument("--close-reused", action="store_true", help="drop each connection's second request")
    parser.add_argument("--weights", help="keep journals, and continue those of engines with the same word here")
    parser.add_argument("--about", help="JSON: what vLLM's hooks would say of it")
    parser.add_argument("--audio", action="store_true", help="take recordings too")
    parser.add_argument("--prefix", help="in place of /v1")
    parser.add_argument("--no-openai", action="store_true", help="have only routes of its own")
    parser.add_argument("--sleeps", action="store_true")
    parser.add_argument("--no-sleep-mode", action="store_true", help="refuse it, as vLLM's CPU build does")
    parser.add_argument("--fail", choices=["sleep", "wake"])
    parser.add_argument("--worker", action="store_true", help="have a child process, as vLLM does")
    uvloop.run(main(parser.parse_known_args()[0]))
