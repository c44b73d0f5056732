"""The gateway processes."""

from fastapi import APIRouter
from msgspec.structs import asdict
from pydantic import BaseModel

from hotpool_gateway.control.peers import Roll
from hotpool_gateway.storage.database import Database


class GatewayView(BaseModel):
    id: str
    host: str
    pid: int
    release: str
    leader: bool
    draining: bool
    links: list[str]


class GatewayList(BaseModel):
    data: list[GatewayView]


def gateways_router(database: Database) -> APIRouter:
    router = APIRouter(prefix="/admin/v1", tags=["admin"])

    @router.get("/gateways")
    async def list_gateways() -> GatewayList:
        await (roll := Roll(database)).read()
        views = [
            GatewayView.model_validate(asdict(report) | {"id": name, "leader": report is roll.leader})
            for name, report in sorted(roll.others.items())
        ]
        return GatewayList(data=views)

    return router
