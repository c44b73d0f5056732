"""Everyone's keys and usage, and the audit log."""

from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Query, Response
from pydantic import BeforeValidator, Field

from hotpool_gateway.accounting.usage.listings import Format, listing
from hotpool_gateway.accounting.usage.reports import Dimension, Period, Selection, UsageReports
from hotpool_gateway.http.listings import Rows, in_pages, json_listing
from hotpool_gateway.identity.audit import audit
from hotpool_gateway.identity.caller import CurrentCaller
from hotpool_gateway.identity.gate import Gate
from hotpool_gateway.identity.keys import Key, KeyList, KeyQuery, Keys, NewKey, ServiceKeyRequest
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.storage.database import Database


def _split_commas(values: list[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


class SumsQuery(Selection):
    by: Annotated[list[Dimension], BeforeValidator(_split_commas)] = ["person", "group", "model", "cluster"]
    format: Format = "json"


class RequestsQuery(Selection):
    limit: int = Field(default=1000, ge=1, le=100_000)
    format: Format = "json"


class HeldQuery(Period):
    format: Format = "json"


def usage_router(reports: UsageReports, database: Database) -> APIRouter:
    router = APIRouter(prefix="/admin/v1", tags=["admin"])

    @router.get("/usage")
    async def usage_sums(query: Annotated[SumsQuery, Query()]) -> Response:
        return listing(in_pages(await reports.sums(query, query.by)), query.format)

    @router.get("/usage/requests")
    async def usage_by_request(query: Annotated[RequestsQuery, Query()]) -> Response:
        """The newest first. For the next page, give the last row's time as `until`."""
        return listing(await _begun(reports.requests(query, query.limit)), query.format)

    @router.get("/usage/gpu-hours")
    async def gpu_hours_held(query: Annotated[HeldQuery, Query()]) -> Response:
        """By day, model and cluster, whether or not anybody used them."""
        return listing(in_pages(await reports.gpu_hours(Period(since=query.since, until=query.until))), query.format)

    @router.get("/audit")
    async def audit_log(
        before: Annotated[int, Query(ge=0, lt=2**31, description="An entry's id, for the next page.")] = 2**31 - 1,
        limit: Annotated[int, Query(ge=1, le=10_000)] = 200,
    ) -> Response:
        """The newest first."""
        query = audit.select().where(audit.c.id < before).order_by(audit.c.id.desc()).limit(limit)
        return json_listing(in_pages([row._asdict() async for rows in database.pages(query) for row in rows]))

    return router


async def _begun(pages: AsyncIterator[Rows]) -> AsyncIterator[Rows]:
    """With its first page read, so that an outage still gets an error in place of half a reply."""

    async def again() -> AsyncIterator[Rows]:
        if first:
            yield first
        async for page in pages:
            yield page

    first = await anext(pages, None)
    return again()


def admin_keys_router(store: Keys, gate: Gate, catalog: Catalog) -> APIRouter:
    router = APIRouter(prefix="/admin/v1/keys", tags=["admin"])

    @router.get("")
    async def list_all_keys(wanted: Annotated[KeyQuery, Query()]) -> KeyList:
        return await store.page(wanted)

    @router.post("")
    async def create_service_key(request: ServiceKeyRequest, caller: CurrentCaller) -> NewKey:
        if request.project:
            gate.membership.require_member(caller, request.project)
        request.models = request.models and [catalog.name_of(name, caller) for name in request.models]
        return await store.create_for_service(request, actor=caller)

    @router.delete("/{key_id}")
    async def revoke_any_key(key_id: str, caller: CurrentCaller) -> Key:
        key = await store.revoke(key_id, actor=caller)
        await gate.forget_revoked()
        return key

    return router
