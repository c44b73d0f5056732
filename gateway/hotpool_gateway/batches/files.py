"""People's files: a row each, and their bytes in `data_dir/files`."""

import asyncio
import time
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel

from hotpool_core.errors import ApiError
from hotpool_gateway.batches.tables import FILE, SPOOLED, batches, files, files_open_to
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.storage.database import Database

_MAX_PER_PERSON = 10_000


class File(BaseModel):
    id: str
    object: Literal["file"] = "file"
    filename: str
    purpose: Literal["batch", "batch_output", "user_data"]
    bytes: int
    created_at: int
    expires_at: int | None = None
    status: Literal["uploaded", "processed"] = "processed"


class Files:
    def __init__(self, database: Database, data_dir: Path) -> None:
        self._database = database
        self._folder = data_dir / "files"

    def path(self, file_id: str) -> Path:
        return self._folder / file_id

    async def find(self, caller: Caller, file_id: str) -> File | None:
        query = _unexpired(files_open_to(caller), files.c.id == file_id)
        rows = await self._database.read(query) if file_id.isprintable() else []
        return File(**rows[0]._asdict()) if rows else None

    async def among(self, person: str, ids: Collection[str]) -> list[File]:
        query = _unexpired(files.c.person == person, files.c.id.in_([each for each in ids if _is_an_id(each)]))
        return [File(**row._asdict()) for row in await self._database.read(query)]

    async def page(
        self, caller: Caller, purpose: str | None, after: str | None, limit: int, *, ascending: bool
    ) -> list[dict[str, Any]]:
        query = _unexpired(files_open_to(caller)).order_by(files.c.id if ascending else files.c.id.desc()).limit(limit)
        if after:
            query = query.where(files.c.id > after if ascending else files.c.id < after)
        if purpose:
            query = query.where(files.c.purpose == purpose)
        return [File(**row._asdict()).model_dump() async for rows in self._database.pages(query) for row in rows]

    async def room_left(self, person: str, quota: int) -> int:
        """An unfinished batch holds a copy of its input."""
        own = _unexpired(files.c.person == person).subquery()
        [(count, size)] = await self._database.read(sa.select(sa.func.count(), sa.func.sum(own.c.bytes)))
        held = sa.select(sa.func.sum(batches.c.input_bytes)).where(batches.c.person == person, SPOOLED)
        [(inputs,)] = await self._database.read(held)
        return 0 if count >= _MAX_PER_PERSON else quota - int(size or 0) - int(inputs or 0)

    async def add(self, caller: Caller, file: File, quota: int) -> None:
        """Its bytes are in place already, and are removed if it cannot be added."""
        try:
            await self._database.change(row_for(caller.person, file).values(key_id=caller.key_id))
            if await self.room_left(caller.person, quota) < 0:  # another upload ended first
                await self.delete(file.id)
                raise over_quota(quota)
        except BaseException:
            self.path(file.id).unlink(missing_ok=True)
            raise

    async def delete(self, file_id: str) -> None:
        await self._database.change(files.delete().where(files.c.id == file_id))
        await asyncio.to_thread(self.path(file_id).unlink, missing_ok=True)

    async def prune(self) -> None:
        """Remove what has expired."""
        for row in await self._database.read(sa.select(files.c.id).where(files.c.expires_at <= time.time())):
            await self.delete(row.id)


def row_for(person: str, file: File) -> sa.Insert:
    return files.insert().values(person=person, **file.model_dump(exclude={"object", "status"}))


def keep_as_long_as_results(person: str, labels: Collection[str], until: int) -> sa.Update:
    """A batch's metadata may name `user_data` files, such as the columns that go beside its answers."""
    named = files.c.id.in_([each for each in labels if _is_an_id(each)])
    own = (files.c.person == person, files.c.purpose == "user_data", files.c.expires_at < until)
    return files.update().where(named, *own).values(expires_at=until)


def _is_an_id(text: str) -> bool:
    return text.startswith(FILE) and text.isprintable()


def over_quota(quota: int) -> ApiError:
    message = f"Your files would pass your quota of {quota:,} bytes or {_MAX_PER_PERSON:,} files."
    return ApiError(
        413,
        f"{message} Delete some first: `hotpool files list`, `hotpool files delete`.",
        code="storage_quota_exceeded",
    )


def no_such_file(file_id: str, param: str | None = None) -> ApiError:
    return ApiError(
        404, f"You have no file `{file_id[:100]}`. It may have expired.", param=param, code="file_not_found"
    )


def _unexpired(*conditions: sa.ColumnElement[bool]) -> sa.Select[*tuple[object, ...]]:
    return files.select().where(*conditions, files.c.expires_at > time.time())
