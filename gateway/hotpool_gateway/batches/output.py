"""A batch's results in input order: those so far, or all of them as its output and error files."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import ExitStack, aclosing
from pathlib import Path

import sqlalchemy as sa

from hotpool_gateway.batches.disk import Draft
from hotpool_gateway.batches.files import File, Files, row_for
from hotpool_gateway.batches.journal import spool_path
from hotpool_gateway.batches.lines import Line, pages
from hotpool_gateway.batches.store import Batches, Row
from hotpool_gateway.batches.tables import Status, results
from hotpool_gateway.database import Database

_ROWS, _PIECE = 1000, 1 << 20
_NEVER_RAN = {
    Status.EXPIRED: ("batch_expired", "The batch's window ended before this request ran."),
    Status.CANCELLED: ("batch_cancelled", "The batch was cancelled before this request ran."),
    Status.FAILED: ("batch_failed", "The batch was stopped before this request ran. Its `errors` say why."),
}


def file_id(batch: str, *, ok: bool) -> str:
    return f"file-{batch.removeprefix('batch_')}{'o' if ok else 'e'}"


def batch_of(file: str) -> tuple[str, bool]:
    """The inverse of `file_id`. Any other file's id gives a batch that does not exist."""
    return f"batch_{file.removeprefix('file-')[:-1]}", file.endswith("o")


def describe(batch: Row, size: int, *, ok: bool, finished: bool) -> File:
    now = int(time.time())
    return File(
        id=file_id(batch.id, ok=ok),
        filename=f"{batch.id}_{'output' if ok else 'error'}.jsonl",
        purpose="batch_output",
        bytes=size,
        created_at=now if finished else batch.created_at,
        expires_at=now + batch.keep_output if finished else None,
        status="processed" if finished else "uploaded",
    )


class Output:
    def __init__(self, database: Database, batches: Batches, files: Files) -> None:
        self._database = database
        self._batches = batches
        self._files = files

    async def size_so_far(self, batch: str, *, ok: bool) -> int:
        query = sa.select(sa.func.sum(results.c.length)).where(results.c.batch == batch, results.c.ok == ok)
        return int((await self._database.read(query))[0][0] or 0)

    async def so_far(self, batch: str, *, ok: bool) -> AsyncIterator[bytes]:
        folder, last = self._batches.folder(batch), -1
        while rows := await self._rows(batch, results.c.line > last, results.c.ok == ok, limit=_ROWS):
            last, texts = rows[-1].line, _texts(folder, rows)
            while piece := await asyncio.to_thread(_next_piece, texts):
                yield piece
        if not folder.exists():
            raise FileNotFoundError(
                "the batch ended during the download, which is cut so that it is not taken for whole"
            )

    async def finalise(self, batch: Row) -> None:
        """Every line that has no result gets one that says why."""
        folder, counts = self._batches.folder(batch.id), {True: 0, False: 0}
        with ExitStack() as stack:
            drafts = {ok: stack.enter_context(Draft(self._files.path(file_id(batch.id, ok=ok)))) for ok in counts}

            def write(lines: Sequence[Line], rows: Sequence[Row]) -> None:
                stored, texts = {row.line: row.ok for row in rows}, _texts(folder, rows)
                for line in lines:
                    ok = stored.get(line.number, False)
                    counts[ok] += 1
                    drafts[ok].write(next(texts) if line.number in stored else _never_ran(batch, line))

            if batch.total:
                async with aclosing(pages(folder)) as reader:
                    async for lines in reader:
                        rows = await self._rows(batch.id, results.c.line.between(lines[0].number, lines[-1].number))
                        await asyncio.to_thread(write, lines, rows)
            made = []
            for ok in filter(counts.get, counts):
                await asyncio.to_thread(drafts[ok].finish)
                made.append(row_for(batch.person, describe(batch, drafts[ok].size, ok=ok, finished=True)))
        ending = Status(batch.ending)
        await self._batches.advance(
            batch.id, [batch.status], ending, *made, completed=counts[True], failed=counts[False]
        )

    async def _rows(self, batch: str, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Row]:
        query = results.select().where(results.c.batch == batch, *conditions)
        return await self._database.read(query.order_by(results.c.line).limit(limit))


def _never_ran(batch: Row, line: Line) -> bytes:
    code, message = _NEVER_RAN[batch.ending]
    return line.result(batch.id, None, {"code": code, "message": message})


def _texts(folder: Path, rows: Sequence[Row]) -> Iterator[bytes]:
    with ExitStack() as stack:
        spools = {spool: stack.enter_context(spool_path(folder, spool).open("rb")) for spool in {r.spool for r in rows}}
        for row in rows:
            spools[row.spool].seek(row.start)
            if len(text := spools[row.spool].read(row.length)) < row.length:
                raise OSError(f"{spool_path(folder, row.spool)} is cut short")
            yield text


def _next_piece(texts: Iterator[bytes]) -> bytes:
    piece = bytearray()
    while len(piece) < _PIECE and (text := next(texts, None)):
        piece += text
    return bytes(piece)
