"""Everyone's pages: models, the playground, and one's own keys, usage and batches."""

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from hotpool_core.batch_format import ENDPOINTS
from hotpool_gateway.console.api_client import ApiClient, Json, SessionApi
from hotpool_gateway.console.rendering import show
from hotpool_gateway.console.snippets import snippets_of, tasks_of

router = APIRouter(prefix="/console")

_HEAT = ("hot", "starting", "cold")


@router.get("")
@router.get("/")
async def home(api: SessionApi) -> Response:
    return RedirectResponse("/console/admin" if (await api.get("/v1/whoami"))["admin"] else "/console/models", 303)


@router.get("/refused")
async def refused(api: SessionApi) -> Response:
    return await show(api, "refused")


@router.get("/models")
async def models(api: SessionApi, model: str = "", task: str = "") -> Response:
    listed, chosen = await models_for(api, model)
    tool_servers = await api.rows("/v1/tool-servers")
    if not (card := next((each for each in listed if each["id"] == chosen), None)):
        return await show(api, "models", models=[], tool_servers=tool_servers)
    task = task if task in (tasks := tasks_of(card)) else tasks[0]
    shown = {
        "card": card,
        "tool_servers": tool_servers,
        "tasks": tasks,
        "task": task,
        "snippets": snippets_of(api.request.app.state.public_url, card, task),
    }
    chatting = {each["id"] for each in listed if "chat" in tasks_of(each)}
    return await show(api, "models", models=listed, chosen=chosen, chatting=chatting, **shown)


@router.get("/chat")
async def chat(api: SessionApi, model: str = "") -> Response:
    listed, chosen = await models_for(api, model, "chat")
    return await show(api, "chat", models=listed, chosen=chosen, url=api.request.app.state.public_url)


@router.get("/status")
async def status(api: SessionApi) -> Response:
    return await show(api, "status", status=await api.get("/v1/status"))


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


async def models_for(api: ApiClient, wanted: str, task: str | None = None) -> tuple[list[Json], str]:
    """The hot ones first, and the name of the one to begin with."""
    fitting = [model for model in await api.rows("/v1/models") if not task or task in tasks_of(model)]
    listed = sorted(fitting, key=lambda model: (_HEAT.index(model["status"]), model["id"].lower()))
    names = [model["id"] for model in listed]
    return listed, wanted if wanted in names else next(iter(names), "")
