"""The scripted engine behind two of vLLM's rules: a context has a length, and under a grammar no tool is called."""

import json
import sys

import aiohttp
from aiohttp import web

from tests.support import recordings
from tests.support.lab import listens
from tests.support.ports import free_port
from tests.support.waiting import eventually

FIELDS = '{"title": "On owls"}'
_CONTEXT = 3 * 4096  # characters


def bounded_engine(lab, scripted_url):
    """Its URL."""
    port, behind = free_port(), scripted_url.removesuffix("/v1")
    lab.start_module("tests.support.bounded_engine", port, behind, log="engines.log")
    eventually(lambda: listens(port))
    return f"http://127.0.0.1:{port}/v1"


async def _pass_on(request):
    body = await request.json() if request.can_read_body else None
    if body and len(json.dumps(body.get("messages") or body.get("input"))) > _CONTEXT:
        return web.json_response(recordings.reply("error_context_overflow"), status=400)
    if body and (body.get("response_format") or body.get("text", {}).get("format")):
        body["script"] = {"tokens": [FIELDS]}
    headers = {"x-request-id": request.headers.get("x-request-id", "")}
    async with aiohttp.request(request.method, sys.argv[2] + request.path, json=body, headers=headers) as reply:
        return web.Response(status=reply.status, body=await reply.read(), content_type=reply.content_type)


if __name__ == "__main__":
    app = web.Application()
    app.router.add_route("*", "/{path:.*}", _pass_on)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
