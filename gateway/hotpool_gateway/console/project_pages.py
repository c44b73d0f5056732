"""The pages for projects: their budgets for members, and caps, statements and keys for managers."""

import time
from urllib.parse import quote

from fastapi import APIRouter, Response

from hotpool_core.calendar import DAY, month_name, month_start
from hotpool_gateway.console.api_client import SessionApi
from hotpool_gateway.console.rendering import show

router = APIRouter(prefix="/console/projects")

_MONTHS, _LINES = 6, 200


@router.get("")
async def projects(api: SessionApi, month: str = "") -> Response:
    is_admin = (await api.get("/v1/whoami"))["admin"]
    statements = await api.get("/admin/v1/statements", month=month) if is_admin else None
    return await show(api, "projects", projects=await api.rows("/v1/projects"), statements=statements, months=_months())


@router.get("/{name}")
async def project(api: SessionApi, name: str, month: str = "") -> Response:
    card = await api.get(path := f"/v1/projects/{name}")
    values = {"project": card, "route": f"/v1/projects/{quote(name, safe='')}", "months": _months(), "most": _LINES}
    if card["is_manager"]:
        values["members"] = await api.rows(f"{path}/members")
        values["statement"] = await api.get(f"{path}/statement", month=month)
        values["keys"] = await api.rows(f"{path}/keys", order="desc", limit=_LINES)
    return await show(api, "project", **values)


def _months() -> list[tuple[str, str]]:
    starts = [month_start(time.time())]
    while len(starts) < _MONTHS:
        starts.append(month_start(starts[-1] - DAY))
    return [(month_name(start), time.strftime("%b %Y", time.gmtime(start))) for start in starts]
