"""Every provenance that a reply may have named, kept for ever, so that a paper's reader can look it up."""

from typing import Any

import sqlalchemy as sa
from fastapi import APIRouter

from hotpool_core.errors import ApiError
from hotpool_gateway.routing.cards import ProvenanceView
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.storage.database import Database, metadata

provenances = sa.Table(
    "provenances",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    sa.Column("facts", sa.JSON, nullable=False),
)


class Provenances:
    """Set its `catalog` first."""

    catalog: Catalog

    def __init__(self, database: Database) -> None:
        self._database = database
        self._stored: set[str] = set()
        self._unstored: dict[str, dict[str, Any]] = {}

    async def store(self) -> None:
        for model in self.catalog.listings:
            for found in filter(None, map(model.provenance_on, model.replica_set.replicas)):
                if found["id"] not in self._stored:
                    self._unstored[found["id"]] = found
        if rows := [{"id": name, "facts": facts} for name, facts in self._unstored.items()]:
            async with self._database.write() as connection:
                await connection.execute(self._database.upsert(provenances).on_conflict_do_nothing(), rows)
            self._stored.update(str(row["id"]) for row in rows)
            self._unstored = {name: facts for name, facts in self._unstored.items() if name not in self._stored}

    def router(self) -> APIRouter:
        router = APIRouter(tags=["models"])

        @router.get("/v1/provenance/{provenance_id}")
        async def retrieve_provenance(provenance_id: str) -> ProvenanceView:
            """What gave a reply, even if that model has since changed or retired."""
            await self.store()
            query = sa.select(provenances.c.facts).where(provenances.c.id == provenance_id)
            if not (provenance_id.isprintable() and (rows := await self._database.read(query))):
                raise ApiError(404, f"No reply has had the provenance `{provenance_id[:100]}`.", code="not_found")
            return ProvenanceView(**rows[0].facts)

        return router
