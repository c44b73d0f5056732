"""What `data_dir` holds and the database does not know: after a crash, an older database, or someone's own doing."""

import logging
import os
import time

import pytest

from hotpool_core.calendar import DAY, HOUR
from hotpool_core.settings import parse
from hotpool_gateway.batches.context import BatchContext
from hotpool_gateway.batches.files import File
from hotpool_gateway.batches.tables import BATCH, FILE, new_id
from hotpool_gateway.identity.caller import Caller
from hotpool_gateway.storage.database import Database


@pytest.fixture
async def context(tmp_path, caplog):
    caplog.set_level(logging.INFO, "hotpool_gateway")
    settings = parse("models: {}", folder=tmp_path)
    async with Database.open(settings) as database:
        context = BatchContext(database, settings)
        context.settings = settings
        yield context


async def tidy(context):
    for _, chore in context.chores():
        await chore()


def aged(path, age):
    os.utime(path, (time.time() - age,) * 2, follow_symlinks=False)
    return path


def put(path, age, size=1):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"a" * size)
    aged(path.parent, age)
    return aged(path, age)


async def test_what_hotpool_did_not_make_stays_however_old(context, tmp_path):
    old = 1000 * DAY
    theirs = [
        put(context.files.path(name), old) for name in ("notes.txt", "file-list", ".keep", f"{new_id(FILE)}.copy")
    ]
    theirs += [put(context.batches.folder(name) / "results", old) for name in ("thesis", "batch_2026")]
    theirs += [put(context.files.path(name) / "inside", old) for name in ("lost+found", new_id(FILE))]
    theirs.append(put(context.batches.folder(new_id(BATCH)), old))
    theirs.append(elsewhere := put(tmp_path / "elsewhere" / "data", old))
    for link, target in (
        (context.files.path(new_id(FILE)), elsewhere),
        (context.batches.folder(new_id(BATCH)), elsewhere.parent),
    ):
        link.symlink_to(target)
        theirs.append(aged(link, old))
    await tidy(context)
    assert [path for path in theirs if not path.exists()] == []


async def test_unknown_files_and_batches_are_reported_once_and_kept_until_they_would_have_expired(context, caplog):
    def results(age):
        files = [put(context.files.path(new_id(FILE) + ending), age) for ending in ("", "o", "e")]
        return [*files, put(context.batches.folder(new_id(BATCH)) / "spool-1", age).parent]

    young, expired = results(29 * DAY), results(31 * DAY)
    young.append(aged(put(context.batches.folder(new_id(BATCH)) / "spool-1", 29 * DAY).parent, 40 * DAY))
    for _ in range(2):
        await tidy(context)
    assert [path.exists() for path in young + expired] == [True] * 5 + [False] * 4
    assert all(caplog.text.count(str(path)) == 1 for path in expired)
    assert [record.args[0] for record in caplog.records if record.levelname == "WARNING"] == [3, 2]


async def test_an_abandoned_draft_goes_soon(context, caplog):
    def draft(age, size):
        return put(context.files.path(f".{new_id(FILE)}.0123abcd"), age, size)

    abandoned, in_use = [draft(2 * HOUR, 2 << 20), draft(2 * DAY, 0)], [draft(1800, 2 << 20), draft(2 * HOUR, 0)]
    await tidy(context)
    assert [path.exists() for path in abandoned + in_use] == [False, False, True, True]
    assert all(str(path) in caplog.text for path in abandoned)


async def test_a_known_file_and_one_whose_row_is_on_its_way_stay_however_short_the_keep(context, tmp_path):
    context.settings = parse("{models: {}, batches: {keep: 1s}}", folder=tmp_path)
    known = File(id=new_id(FILE), filename="f", purpose="batch", bytes=1, created_at=0, expires_at=2**40)
    kept = [put(context.files.path(known.id), 1000 * DAY), put(context.files.path(new_id(FILE)), 60)]
    kept.append(put(context.batches.folder(new_id(BATCH)) / "input", 60))
    await context.files.add(Caller(person="p", name="p"), known, quota=10)
    await tidy(context)
    assert all(path.exists() for path in kept)
