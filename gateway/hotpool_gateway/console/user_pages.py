"""Everyone's pages: models, the playground, and one's own keys, usage and batches."""

import json
import shlex
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from hotpool_core.batch_format import ENDPOINTS
from hotpool_gateway.console.api_client import ApiClient, Json, SessionApi
from hotpool_gateway.console.rendering import show

router = APIRouter(prefix="/console")

Task = Literal["chat", "embeddings"]

_KEY_SLOT = "\0"  # no name or URL can hold it
_HEAT = ("hot", "starting", "cold")


@router.get("")
@router.get("/")
async def home(api: SessionApi) -> Response:
    return RedirectResponse("/console/admin" if (await api.get("/v1/whoami"))["admin"] else "/console/models", 303)


@router.get("/refused")
async def refused(api: SessionApi) -> Response:
    return await show(api, "refused")


@router.get("/models")
async def models(api: SessionApi, model: str = "", task: Task = "chat") -> Response:
    listed, chosen = await _models(api, model)
    snippets = _snippets(api.request.app.state.public_url, chosen, task)
    return await show(api, "models", models=listed, chosen=chosen, task=task, snippets=snippets)


@router.get("/chat")
async def chat(api: SessionApi, model: str = "") -> Response:
    listed, chosen = await _models(api, model)
    return await show(api, "chat", models=listed, chosen=chosen)


@router.get("/keys")
async def keys(api: SessionApi) -> Response:
    return await show(api, "keys", keys=await api.rows("/v1/keys", order="desc"))


@router.get("/usage")
async def usage(api: SessionApi) -> Response:
    return await show(api, "usage", usage=await api.get("/v1/usage"))


@router.get("/batches")
async def batches(api: SessionApi, after: str = "", files_after: str = "") -> Response:
    page, limits = await api.get("/v1/batches", after=after), await api.get("/v1/batch-limits")
    files, tasks = await api.get("/v1/files", after=files_after, limit=20), await api.get("/v1/file-tasks")
    return await show(api, "batches", page=page, limits=limits, endpoints=ENDPOINTS, files=files, tasks=tasks["data"])


async def _models(api: ApiClient, wanted: str) -> tuple[list[Json], str]:
    """The hot ones first, and the name of the one to begin with."""
    listed = sorted(await api.rows("/v1/models"), key=lambda model: (_HEAT.index(model["status"]), model["id"].lower()))
    names = [model["id"] for model in listed]
    return listed, wanted if wanted in names else next(iter(names), "")


def _snippets(url: str, model: str, task: Task) -> dict[str, list[str]]:
    """Each as its text before and after the key."""
    asked = {"input": "Paris"} if task == "embeddings" else {"messages": [{"role": "user", "content": "Hello"}]}
    route, answer = {
        "chat": ("chat/completions", "choices[0].message.content"),
        "embeddings": ("embeddings", "data[0].embedding"),
    }[task]
    request = {"model": model, **asked}
    arguments = "".join(f"    {name}={json.dumps(value, ensure_ascii=False)},\n" for name, value in request.items())
    python = (
        f"from openai import OpenAI\n\nclient = OpenAI(\n    base_url={json.dumps(f'{url}/v1')},\n"
        f'    api_key="{_KEY_SLOT}",\n)\nreply = client.{route.replace("/", ".")}.create(\n{arguments})\n'
        f"print(reply.{answer})"
    )
    curl = (
        f"curl {shlex.quote(f'{url}/v1/{route}')} \\\n  -H 'Authorization: Bearer {_KEY_SLOT}' \\\n"
        f"  -H 'Content-Type: application/json' \\\n  -d {shlex.quote(json.dumps(request))}"
    )
    return {"Python": python.split(_KEY_SLOT, 1), "curl": curl.split(_KEY_SLOT, 1)}
