"""A batch's results in input order: those so far, or all of them as its output and error files."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import ExitStack, aclosing, suppress
from functools import partial
from pathlib import Path

import msgspec
import sqlalchemy as sa

from hotpool_gateway.batches.damage import FILES_LOST, Damage
from hotpool_gateway.batches.disk import AtomicFile, require_room
from hotpool_gateway.batches.files import File, Files, keep_as_long_as_results, row_for
from hotpool_gateway.batches.journal import spool_path
from hotpool_gateway.batches.lines import Line, pages, remembered_pages
from hotpool_gateway.batches.store import Batches, Row, without_full_disk
from hotpool_gateway.batches.tables import Status, results
from hotpool_gateway.storage.database import Database

_ROWS, _PIECE = 1000, 1 << 20
_NEVER_RAN = {
    Status.EXPIRED: ("batch_expired", "The batch's window ended before this request ran."),
    Status.CANCELLED: ("batch_cancelled", "The batch was cancelled before this request ran."),
    Status.FAILED: ("batch_failed", "The batch was stopped before this request ran. Its `errors` say why."),
}
_LOST = FILES_LOST.code, "The gateway has lost this request or its result. Submit it again."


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

    async def finalise(self, batch: Row, damage: Damage) -> None:
        """Every line that has no result gets one that says why."""
        paths = {ok: self._files.path(file_id(batch.id, ok=ok)) for ok in (True, False)}
        ending, errors = Status(batch.ending), without_full_disk(batch.errors)
        # It may have ended after the database was copied. Its working files are then gone because these were made.
        counts = {ok: await asyncio.to_thread(_count_lines, path) if damage else 0 for ok, path in paths.items()}
        missing = 0
        if sum(counts.values()) != batch.total:
            counts, missing = await self._write(batch, damage, paths)
            ending = Status.FAILED if missing and ending is Status.COMPLETED else ending
        if damage:
            errors = [*errors, msgspec.to_builtins(FILES_LOST)]
        made = [
            row_for(batch.person, describe(batch, paths[ok].stat().st_size, ok=ok, finished=True))
            for ok in filter(counts.get, counts)
        ]
        values = {"completed": counts[True], "failed": counts[False], "never_ran": missing, "errors": errors or None}
        beside = keep_as_long_as_results(
            batch.person, (batch.labels or {}).values(), int(time.time()) + batch.keep_output
        )
        await self._batches.advance(batch.id, [batch.status], ending, *made, beside, **values)

    async def _write(self, batch: Row, damage: Damage, paths: Mapping[bool, Path]) -> tuple[dict[bool, int], int]:
        """Returns how many lines each file has, and how many of them had no result."""
        folder, counts, missing = self._batches.folder(batch.id), dict.fromkeys(paths, 0), 0
        with ExitStack() as stack:
            outputs = {ok: stack.enter_context(AtomicFile(path)) for ok, path in paths.items()}
            require_room(paths[True].parent, await self.size_so_far(batch.id, ok=True))

            def write(lines: Sequence[Line], rows: Sequence[Row]) -> int:
                kept = [row for row in rows if not damage.took(row)]
                ran, stored, texts = (
                    {row.line for row in rows},
                    {row.line: row.ok for row in kept},
                    _texts(folder, kept),
                )
                for line in lines:
                    ok = stored.get(line.number, False)
                    counts[ok] += 1
                    text = next(texts) if line.number in stored else _no_result(batch, line, ran=line.number in ran)
                    outputs[ok].write(text)
                return len(lines) - len(kept)

            upload = self._files.path(batch.input_file_id)
            async with aclosing(remembered_pages(upload, batch.total) if damage.lines else pages(folder)) as reader:
                async for lines in reader:
                    rows = await self._rows(batch.id, results.c.line.between(lines[0].number, lines[-1].number))
                    missing += await asyncio.to_thread(write, lines, rows)
            if sum(counts.values()) != batch.total:
                raise OSError(f"{folder / 'lines'} was cut short while it was read")
            for ok in filter(counts.get, counts):
                await asyncio.to_thread(outputs[ok].finish)
        return counts, missing

    async def _rows(self, batch: str, *conditions: sa.ColumnElement[bool], limit: int | None = None) -> list[Row]:
        query = results.select().where(results.c.batch == batch, *conditions)
        return await self._database.read(query.order_by(results.c.line).limit(limit))


def _no_result(batch: Row, line: Line, *, ran: bool) -> bytes:
    code, message = _LOST if ran or batch.ending == Status.COMPLETED else _NEVER_RAN[batch.ending]
    return line.result(batch.id, None, {"code": code, "message": message})


def _count_lines(path: Path) -> int:
    with suppress(FileNotFoundError), path.open("rb") as file:
        return sum(piece.count(b"\n") for piece in iter(partial(file.read, _PIECE), b""))
    return 0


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
