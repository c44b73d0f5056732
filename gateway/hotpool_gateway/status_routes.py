"""The routes for load balancers and monitoring. They need no key."""

from collections.abc import Awaitable, Callable

from fastapi import APIRouter, Response
from fastapi.responses import RedirectResponse

from hotpool_core.errors import unavailable


def status_router(
    why_not_ready: Callable[[], str | None], metrics: Callable[[], bytes | Awaitable[bytes]]
) -> APIRouter:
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
        if reason := why_not_ready():
            raise unavailable(reason, code="not_ready", retry_after=1)
        return {"status": "ready"}

    @router.get("/metrics", response_class=Response)
    async def prometheus_metrics() -> Response:
        text = metrics()
        return Response(text if isinstance(text, bytes) else await text, media_type="text/plain; version=0.0.4")

    return router
