"""The gateway processes."""

from fastapi import APIRouter
from msgspec.structs import asdict
from pydantic import BaseModel

from hotpool_gateway.control.peers import Peers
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
        await (peers := Peers(database)).read()
        views = [
            GatewayView.model_validate(asdict(report) | {"id": name, "leader": report is peers.leader})
            for name, report in sorted(peers.others.items())
        ]
        return GatewayList(data=views)

    return router
