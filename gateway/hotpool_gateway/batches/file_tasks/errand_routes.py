"""What a file task's errand calls from its cluster. Its token opens these routes and no other."""

import asyncio
import hmac
import time
from typing import Annotated

import msgspec
from fastapi import APIRouter, Depends, Path, Request, Response
from fastapi.responses import FileResponse

from hotpool_core.errors import ApiError
from hotpool_core.file_tasks import GIVEN, MADE, ROUTE, Report, Stage
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.disk import AtomicFile, reporting_a_full_disk
from hotpool_gateway.batches.file_tasks.attempts import Attempt, token_for
from hotpool_gateway.batches.file_tasks.store import RUNNING, tasks
from hotpool_gateway.batches.files import no_such_file, over_quota
from hotpool_gateway.http.bodies import pieces_of
from hotpool_gateway.identity.caller import unauthenticated

MOST_MADE = 256
_LARGEST_REPORT = 4 << 20
_WRITE_AT = 1 << 20


def errand_router(context: BatchContext, key: bytes) -> APIRouter:
    store, limits, clusters = context.file_tasks, context.settings.batches, context.settings.clusters
    router = APIRouter(prefix=ROUTE, include_in_schema=False)

    async def authenticate(request: Request) -> Attempt:
        token = request.headers.get("authorization", "").removeprefix("Bearer ")
        name = token.partition(".")[0]
        if not hmac.compare_digest(token.encode(), token_for(name, key).encode()):
            raise unauthenticated("This route is for Hotpool's own tasks on clusters.", "invalid_api_key")
        for brief in await store.find(tasks.c.id == name.partition("-")[0], tasks.c.stage.in_(RUNNING)):
            cluster = clusters.get(brief.cluster)
            if (
                cluster
                and cluster.data
                and (attempt := Attempt(await store.get(brief.id), context, cluster.data)).name == name
            ):
                return attempt
        raise ApiError(410, "This attempt is over.")

    Current = Annotated[Attempt, Depends(authenticate)]

    @router.get("/order")
    async def order(attempt: Current) -> Response:
        return Response(msgspec.json.encode(await attempt.order()), media_type="application/json")

    @router.post("/report")
    async def report(attempt: Current, request: Request) -> Stage:
        body, task = bytearray(), attempt.task
        async for piece in pieces_of(dict(request.scope["headers"]), request.receive):
            if len(body := body + piece) > _LARGEST_REPORT:
                raise ApiError(413, "The task's report is too large.")
        try:
            told = msgspec.json.decode(body, type=Report)
        except (msgspec.DecodeError, RecursionError):
            raise ApiError(400, "The cluster has another release of Hotpool. Tell the admins.") from None
        request.state.unlogged = True
        if told.outcome and task.stage == Stage.WORKING:
            await store.change(task, [Stage.WORKING], stage=Stage.COLLECTING, outcome=msgspec.to_builtins(told.outcome))
        elif task.stage == Stage.WORKING:
            await store.change(task, [Stage.WORKING], heard_at=time.time(), progress=told.progress[:200])
        return Stage(task.stage)

    @router.get(f"/{GIVEN}/{{file_id}}")
    async def given(attempt: Current, file_id: str) -> Response:
        if file_id not in {file.id for file in await attempt.given()}:
            raise no_such_file(file_id)
        return FileResponse(context.files.path(file_id))

    @router.put(f"/{MADE}/{{number}}")
    async def made(attempt: Current, number: Annotated[int, Path(ge=0, lt=MOST_MADE)], request: Request) -> None:
        earlier = sum(path.stat().st_size for path in map(attempt.made, range(number)) if path.exists())
        room = min(limits.max_file_size, await context.files.room_left(attempt.task.person, limits.quota) - earlier)
        with reporting_a_full_disk():
            attempt.folder.parent.mkdir(mode=0o700, exist_ok=True)
            with AtomicFile(attempt.made(number)) as file:
                unwritten = bytearray()
                async for piece in pieces_of(dict(request.scope["headers"]), request.receive):
                    unwritten += piece
                    if file.size + len(unwritten) > room:
                        raise over_quota(limits.quota)
                    if len(unwritten) >= _WRITE_AT:
                        await asyncio.to_thread(file.write, unwritten)
                        unwritten.clear()
                await asyncio.to_thread(file.write, unwritten)
                await asyncio.to_thread(file.finish)

    return router
