"""Finds what a batch has lost of its working files, as after a restore from two copies of different ages."""

import asyncio
from collections import Counter
from collections.abc import Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from pathlib import Path

import sqlalchemy as sa

from hotpool_gateway.batches.disk import size_of
from hotpool_gateway.batches.journal import spool_path
from hotpool_gateway.batches.lines import pages
from hotpool_gateway.batches.store import Row
from hotpool_gateway.batches.tables import batches, results, work
from hotpool_gateway.batches.validation import BatchError
from hotpool_gateway.storage.database import Database

FILES_LOST = BatchError(
    "files_lost",
    "The gateway's copy of its requests or results is gone or cut short, as can happen in a restore from a backup. "
    "It has the results that were left. Submit any other requests again.",
)


@dataclass(frozen=True)
class Damage:
    lines: bool = False
    short_spools: Mapping[int, int] = field(default_factory=dict)  # the size of each

    def __bool__(self) -> bool:
        return self.lines or bool(self.short_spools)

    def took(self, result: Row) -> bool:
        size = self.short_spools.get(result.spool)
        return size is not None and result.start + result.length > size


async def survey(database: Database, batch: Row, folder: Path) -> Damage:
    """Of a batch that has been validated. Raises `OSError` if the files may be there, but cannot be read now."""
    ends = sa.select(results.c.spool, sa.func.max(results.c.start + results.c.length))
    short = {}
    for spool, end in await database.read(ends.where(results.c.batch == batch.id).group_by(results.c.spool)):
        if (size := await asyncio.to_thread(size_of, spool_path(folder, spool))) < end:
            short[spool] = size
    return Damage(await asyncio.to_thread(size_of, folder / "lines") < batch.input_bytes, short)


async def forget_lost_results(database: Database, batch: str, folder: Path, damage: Damage) -> None:
    """Their lines then run again. What they used the first time stays in the usage records."""
    async with aclosing(pages(folder)) as reader:
        async for lines in reader:
            first, own = lines[0].number, results.c.batch == batch
            rows = await database.read(results.select().where(own, results.c.line.between(first, lines[-1].number)))
            if not (lost := [row.line for row in rows if damage.took(row)]):
                continue
            delete = results.delete().where(own, results.c.line.in_(lost)).returning(results.c.line, results.c.ok)
            async with database.write() as connection:
                gone = (await connection.execute(delete)).all()
                good = sum(row.ok for row in gone)
                counts = {"completed": batches.c.completed - good, "failed": batches.c.failed - (len(gone) - good)}
                await connection.execute(batches.update().where(batches.c.id == batch).values(counts))
                for model, count in Counter(lines[row.line - first].model.decode() for row in gone).items():
                    mine = (work.c.batch == batch) & (work.c.model == model)
                    await connection.execute(work.update().where(mine).values(lines_left=work.c.lines_left + count))
