"""The routes for load balancers and monitoring."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from hotpool_core.errors import ApiError, unavailable
from hotpool_gateway.control.controller import Controller
from hotpool_gateway.control.member import Member
from hotpool_gateway.identity.caller import CurrentCaller
from hotpool_gateway.identity.gate import METRICS


def status_router(controller: Controller, member: Member, metrics: Callable[[], Awaitable[bytes]]) -> APIRouter:
    router = APIRouter(tags=["status"])

    @router.get("/", include_in_schema=False)
    async def home() -> RedirectResponse:
        return RedirectResponse("docs")

    @router.get("/health")
    async def health() -> dict[str, str]:
        """The process is alive."""
        return {"status": "ok"}

    @router.get("/ready")
    async def ready() -> dict[str, str]:
        """The process should get traffic: it has found the ready replicas, and is not shutting down."""
        if member.draining:
            raise unavailable("This gateway is shutting down.", code="not_ready", retry_after=1)
        if not controller.settled:
            raise unavailable("This gateway is still finding its replicas.", code="not_ready", retry_after=1)
        return {"status": "ready"}

    @router.get(METRICS, response_class=Response)
    async def prometheus_metrics(caller: CurrentCaller) -> Response:
        """For admins and metrics keys, since it names every model and cluster."""
        if not (caller.admin or caller.metrics_only):
            message = "The metrics need an admin's key, or one made with `hotpool keys create NAME --metrics`."
            raise ApiError(403, message, code="not_allowed")
        return Response(await metrics(), media_type="text/plain; version=0.0.4")

    return router
