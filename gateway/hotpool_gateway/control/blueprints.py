"""The settings that replicas were started with, and which of them worked, so that a bad roll-out can fall back."""

import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from hotpool_core.replicas import Blueprint, State
from hotpool_gateway.storage.database import Database, metadata
from hotpool_gateway.storage.vault import Vault
from hotpool_scheduler.fleet import Versions
from hotpool_scheduler.records import ReplicaRecord

blueprints = sa.Table(
    "blueprints",
    metadata,
    *(sa.Column(name, sa.Text, primary_key=True) for name in ("model", "cluster", "version")),
    sa.Column("sealed", sa.Text, nullable=False),  # a model's `env` may hold secrets
    sa.Column("gpus", sa.Integer, nullable=False),
    sa.Column("tried_since", sa.Double, nullable=False),  # earlier failures do not count
    sa.Column("proven_at", sa.Double),
    sa.Column("placement", sa.Integer, nullable=False, server_default="0"),  # in which it was last proven
    sa.Column("failure", sa.Text),
)

_ROWS = sa.select(*(column for column in blueprints.c if column.name != "sealed"))


class Blueprints:
    def __init__(self, database: Database, vault: Vault) -> None:
        self._database = database
        self._vault = vault

    async def store(self, model: str, cluster: str, blueprint: Blueprint) -> None:
        sealed = self._vault.seal(msgspec.json.encode(blueprint, enc_hook=str).decode())
        insert = self._database.upsert(blueprints).values(
            model=model,
            cluster=cluster,
            version=blueprint.version,
            sealed=sealed,
            gpus=blueprint.gpus,
            tried_since=time.time(),
        )
        await self._database.change(
            insert.on_conflict_do_update(index_elements=list(blueprints.primary_key), set_={"sealed": sealed})
        )

    async def of(self, replica: ReplicaRecord) -> Blueprint | None:
        rows = await self._database.read(sa.select(blueprints.c.sealed).where(_is_of(replica)))
        text = self._vault.unseal(rows[0].sealed) if rows else None
        return msgspec.json.decode(text, type=Blueprint) if text else None

    async def judge(self, replicas: Sequence[ReplicaRecord]) -> dict[str, Versions]:
        """Note what the replicas show of their blueprints, and return the verdicts by model."""
        rows = {(row.model, row.cluster, row.version): row._asdict() for row in await self._database.read(_ROWS)}
        for replica in replicas:
            row = rows.get((replica.model, replica.cluster, replica.version))
            if row and (news := _news(replica, row)):
                await self._database.change(blueprints.update().where(_is_of(replica)).values(news))
                row |= news
        good: dict[str, dict[str, tuple[str, int]]] = defaultdict(dict)
        placements: dict[str, dict[str, int]] = defaultdict(dict)
        failed: dict[str, set[str]] = defaultdict(set)
        proven = {(row["model"], row["version"]) for row in rows.values() if row["proven_at"]}
        for row in sorted(rows.values(), key=lambda row: row["proven_at"] or 0):
            if row["proven_at"]:
                good[row["model"]][row["cluster"]] = (row["version"], row["gpus"])
                placements[row["model"]][row["cluster"]] = row["placement"]
            elif row["failure"] is not None and (row["model"], row["version"]) not in proven:
                failed[row["model"]].add(row["version"])
        return {model: Versions(good[model], frozenset(failed[model]), placements[model]) for model in {*good, *failed}}

    async def failures(self) -> dict[str, str]:
        """By model, the last words of a replica whose blueprint never worked."""
        rows = await self._database.read(
            _ROWS.where(blueprints.c.failure.is_not(None)).order_by(blueprints.c.tried_since)
        )
        return {row.model: row.failure for row in rows}

    async def retry(self, model: str, entry: sa.Insert) -> None:
        again = blueprints.update().where(blueprints.c.model == model).values(failure=None, tried_since=time.time())
        async with self._database.write() as connection:
            await connection.execute(again)
            await connection.execute(entry)

    async def keep_only(self, model: str, versions: set[str]) -> None:
        await self._database.change(
            blueprints.delete().where(blueprints.c.model == model, blueprints.c.version.not_in(versions))
        )


def _is_of(replica: ReplicaRecord) -> sa.ColumnElement[bool]:
    return sa.and_(*(column == getattr(replica, column.name) for column in blueprints.primary_key))


def _news(replica: ReplicaRecord, row: dict[str, Any]) -> dict[str, Any]:
    if replica.ready_at:
        proven = {"proven_at": replica.ready_at, "placement": replica.placement, "failure": None}
        return proven if replica.ready_at > (row["proven_at"] or 0) else {}
    untried = row["proven_at"] is None and row["failure"] is None
    failed = replica.state is State.FAILED and (replica.ended_at or 0) >= row["tried_since"]
    return {"failure": replica.message} if untried and failed and not replica.job.node_fault else {}
