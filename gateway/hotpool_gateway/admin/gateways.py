"""The gateway processes."""

from fastapi import APIRouter
from msgspec.structs import asdict
from pydantic import BaseModel, Field

from hotpool_gateway.control.member import Member


class GatewayView(BaseModel):
    id: str
    host: str
    pid: int
    release: str
    leader: bool
    draining: bool
    links: list[str]
    problems: list[str] = Field(description="With its disk, its settings file, Redis or the database.")


class GatewayList(BaseModel):
    data: list[GatewayView]


def gateways_router(member: Member) -> APIRouter:
    router = APIRouter(prefix="/admin/v1", tags=["admin"])

    @router.get("/gateways")
    async def list_gateways() -> GatewayList:
        reports = await member.everyone()
        latest = max(report.epoch for report in reports.values())  # a leader that was paused still reports its own
        views = [
            GatewayView.model_validate(
                asdict(report)
                | {"id": name, "leader": 0 < report.epoch == latest, "problems": [*report.problems.values()]}
            )
            for name, report in sorted(reports.items())
        ]
        return GatewayList(data=views)

    return router
