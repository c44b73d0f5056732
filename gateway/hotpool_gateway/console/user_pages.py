"""Everyone's pages: models, the playground, and one's own keys, usage and batches."""

import json
import shlex
from typing import Literal

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from hotpool_core.batch_format import ENDPOINTS
from hotpool_gateway.console.rendering import show
from hotpool_gateway.console.visit import CurrentVisit, Json, Visit

router = APIRouter(prefix="/console")

Task = Literal["chat", "embeddings"]

_KEY_SLOT = "\0"  # no name or URL can hold it
_HEAT = ("hot", "starting", "cold")


@router.get("")
@router.get("/")
async def home(visit: CurrentVisit) -> Response:
    return RedirectResponse("/console/admin" if (await visit.get("/v1/whoami"))["admin"] else "/console/models", 303)


@router.get("/refused")
async def refused(visit: CurrentVisit) -> Response:
    return await show(visit, "refused")


@router.get("/models")
async def models(visit: CurrentVisit, model: str = "", task: Task = "chat") -> Response:
    listed, chosen = await _models(visit, model)
    snippets = _snippets(visit.request.app.state.public_url, chosen, task)
    return await show(visit, "models", models=listed, chosen=chosen, task=task, snippets=snippets)


@router.get("/chat")
async def chat(visit: CurrentVisit, model: str = "") -> Response:
    listed, chosen = await _models(visit, model)
    return await show(visit, "chat", models=listed, chosen=chosen)


@router.get("/keys")
async def keys(visit: CurrentVisit) -> Response:
    return await show(visit, "keys", keys=(await visit.rows("/v1/keys"))[::-1])


@router.get("/usage")
async def usage(visit: CurrentVisit) -> Response:
    return await show(visit, "usage", usage=await visit.get("/v1/usage"))


@router.get("/batches")
async def batches(visit: CurrentVisit, after: str = "") -> Response:
    page, limits = await visit.get("/v1/batches", after=after), await visit.get("/v1/batch-limits")
    return await show(visit, "batches", page=page, limits=limits, endpoints=ENDPOINTS)


async def _models(visit: Visit, wanted: str) -> tuple[list[Json], str]:
    """The hot ones first, and the name of the one to begin with."""
    listed = sorted(
        await visit.rows("/v1/models"), key=lambda model: (_HEAT.index(model["status"]), model["id"].lower())
    )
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
