"""File tasks' rows. Each change names the attempt and the stages that it may follow."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from hotpool_core.errors import ApiError
from hotpool_core.file_tasks import TASK, Stage
from hotpool_gateway.batches.file_tasks.roots import sure_name
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import new_id
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.storage.database import Database, metadata

RUNNING = (Stage.STARTING, Stage.SENDING, Stage.WORKING, Stage.COLLECTING)
UNFINISHED = (Stage.WAITING, *RUNNING)
_MOST_UNFINISHED, _MOST_KEPT = 200, 1000  # for one person

tasks = sa.Table(
    "file_tasks",
    metadata,
    sa.Column("id", sa.Text, primary_key=True),
    *(sa.Column(name, sa.Text, nullable=False, index=True) for name in ("person", "stage")),
    *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "cluster", "action", "progress")),
    sa.Column("key_id", sa.Text),
    sa.Column("attempt", sa.Integer, nullable=False),
    sa.Column("created_at", sa.BigInteger, nullable=False),
    *(sa.Column(name, sa.Double) for name in ("heard_at", "ended_at")),
    sa.Column("submission", sa.Text),  # to Globus Transfer in this stage, which takes each only once
    sa.Column("path", sa.Text, nullable=False),  # to show
    sa.Column("batches", sa.JSON, nullable=False),
    *(sa.Column(name, sa.JSON) for name in ("files", "request", "outcome")),  # these two may be large
)
_BRIEF = [column for column in tasks.c if column.name not in ("request", "outcome")]


class FileTasks:
    def __init__(self, database: Database) -> None:
        self.changed = asyncio.Event()
        self._database = database

    async def find(self, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Row]:
        """The newest first, without their requests and outcomes."""
        return await self._database.read(sa.select(*_BRIEF).where(*conditions).order_by(tasks.c.id.desc()).limit(limit))

    async def get(self, task: str, *conditions: sa.ColumnElement[bool]) -> Row:
        query = tasks.select().where(tasks.c.id == task, *conditions)
        if not task.isprintable() or not (rows := await self._database.read(query)):
            raise ApiError(404, f"You have no file task `{task[:100]}`.", code="file_task_not_found")
        return rows[0]

    async def create(self, caller: Caller, **values: Any) -> str:
        """One that writes the same results to the same place, and has not ended, stands for it."""
        task, own = new_id(TASK), tasks.c.person == caller.person
        values |= {"person": caller.person, "name": sure_name(caller), "key_id": caller.key_id}
        async with self._database.write() as connection:
            unfinished = (await connection.execute(sa.select(*_BRIEF).where(own, tasks.c.stage.in_(UNFINISHED)))).all()
            for row in unfinished if values["action"] == "write" else ():
                if all(
                    getattr(row, name) == values[name] for name in ("action", "cluster", "path", "batches", "key_id")
                ):
                    return str(row.id)
            if len(unfinished) >= _MOST_UNFINISHED:
                message = f"You have {_MOST_UNFINISHED} unfinished file tasks. Wait for one, or cancel it."
                raise ApiError(429, message, code="too_many_file_tasks", headers={"x-should-retry": "false"})
            older = sa.select(tasks.c.id).where(own).order_by(tasks.c.id.desc()).offset(_MOST_KEPT - 1)
            await connection.execute(tasks.delete().where(tasks.c.id.in_(older), tasks.c.ended_at.is_not(None)))
            fresh = {"stage": Stage.WAITING, "attempt": 0, "progress": "", "created_at": int(time.time())}
            await connection.execute(tasks.insert().values(id=task, **fresh, **values))
        self.changed.set()
        return task

    async def change(self, task: Row, after: Sequence[Stage], *also: sa.Executable, **values: Any) -> bool:
        """`also` commits with the change, if that is made."""
        if "stage" in values:
            values = {"heard_at": time.time(), "submission": None, "progress": ""} | values
            if values["stage"] not in UNFINISHED:
                values |= {"ended_at": time.time(), "request": None}  # which has the text of prompts
        same = (tasks.c.id == task.id, tasks.c.attempt == task.attempt, tasks.c.stage.in_(after))
        async with self._database.write() as connection:
            if changed := bool((await connection.execute(tasks.update().where(*same).values(values))).rowcount):
                for statement in also:
                    await connection.execute(statement)
        if "stage" in values:
            self.changed.set()
        return changed

    async def fail(self, task: Row, reason: str) -> None:
        brief = reason[:300].replace("\0", "")  # which PostgreSQL refuses in text
        await self.change(task, UNFINISHED, stage=Stage.FAILED, outcome={"error": reason}, progress=brief)

    async def prune(self, keep: float) -> None:
        await self._database.change(tasks.delete().where(tasks.c.ended_at < time.time() - keep))
