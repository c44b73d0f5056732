"""The scripted engine's routes for what is not text generation: adapters, audio, and a server's own."""

import hashlib
import json

from aiohttp import web

from hotpool_endpoints.vllm_hooks import ABOUT
from tests.support import recordings


def add_routes(app, engine):
    async def load_adapter(request):
        order = await request.json()
        engine.note("adapter", **order)
        if "nothing" in order["lora_path"]:
            return web.json_response({"error": {"message": f"No adapter found for {order['lora_path']}"}}, status=404)
        return web.Response(text="Success")

    async def transcribe(request):
        form = await request.post()
        fields = [(name, value) for name, value in form.items() if name != "file"]
        digest = hashlib.sha256(form["file"].file.read()).hexdigest()
        engine.note("audio", fields=fields, filename=form["file"].filename, digest=digest)
        return web.json_response(recordings.reply("transcription"))

    async def own(request):
        seen = {"method": request.method, "url": request.path_qs, "type": request.headers["content-type"]}
        engine.note("own", **seen, headers=dict(request.headers))
        return web.Response(
            body=await request.read(), status=int(request.query.get("status", 200)), content_type="image/png"
        )

    app.router.add_post("/v1/load_lora_adapter", load_adapter)
    for task in ("transcriptions", "translations") if engine.options.audio else ():
        app.router.add_post(f"/v1/audio/{task}", transcribe)
    app.router.add_get("/tokenizer_info", lambda request: web.json_response({"eos_token": "<|im_end|>"}))
    app.router.add_route("*", "/own/{rest:.*}", own)
    if engine.options.about:
        app.router.add_get(ABOUT, lambda request: web.json_response(json.loads(engine.options.about)))
