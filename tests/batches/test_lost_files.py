"""A batch whose working files are not what the database says, as after a restore from two copies of different ages."""

import shutil
import sqlite3
from contextlib import closing
from types import SimpleNamespace

import pytest

from tests.support.batches import answers, echo, echoes, ended, errors, submit, until
from tests.support.waiting import eventually


def cut(path, lines):
    """To this many lines, and the start of the next."""
    kept = path.read_bytes().splitlines(keepends=True)
    path.write_bytes(b"".join(kept[:lines]) + kept[lines][:5])


def spool(folder):
    return next(folder.glob("spool-*"))


def back_to_the_input(folder):
    shutil.rmtree(folder)
    folder.mkdir()
    (folder / "input").write_text('{"custom_id": "0", "body": {"model": "m"}}\n')


HARMS = {
    "folder gone": shutil.rmtree,
    "lines gone": lambda folder: (folder / "lines").unlink(),
    "lines cut": lambda folder: cut(folder / "lines", 1),
    "spool gone": lambda folder: spool(folder).unlink(),
    "spool cut": lambda folder: cut(spool(folder), 1),
    "input cut": back_to_the_input,
}
# The status in the database and the harm; then the status that it ends with, and how many of 3 answers it has.
CASES = {
    ("validating", "folder gone"): ("failed", 0),
    ("validating", "input cut"): ("failed", 0),
    ("in_progress", "folder gone"): ("failed", 0),
    ("in_progress", "lines gone"): ("failed", 2),
    ("in_progress", "lines cut"): ("failed", 2),
    ("in_progress", "spool gone"): ("completed", 3),
    ("in_progress", "spool cut"): ("completed", 3),
    ("finalizing", "folder gone"): ("failed", 0),
    ("finalizing", "spool cut"): ("completed", 3),
    ("cancelling", "folder gone"): ("cancelled", 0),
    ("cancelling", "spool cut"): ("cancelled", 1),
}
ENDINGS = {"finalizing": "completed", "cancelling": "cancelled"}


def folder_of(gateway, batch):
    return gateway.lab.folder / "state" / "batches" / batch.id


def nearly_done(gateway, gate):
    batch = submit(gateway.openai, [echo(0), echo(1), echo(2, gate=str(gate))])
    return until(gateway.openai, batch, lambda now: now.request_counts.completed == 2)


def set_back(gateway, batch, status):
    with closing(sqlite3.connect(gateway.lab.folder / "state" / "hotpool.db")) as database, database:
        change = "UPDATE batches SET status = ?, ending = ?, ended_at = NULL WHERE id = ?"
        database.execute(change, (status, ENDINGS.get(status), batch.id))
        database.execute("DELETE FROM files WHERE filename LIKE ?", (f"{batch.id}%",))
        if status == "validating":
            database.execute("UPDATE batches SET total = 0, completed = 0 WHERE id = ?", (batch.id,))
            for table in ("batch_work", "batch_results"):
                database.execute(f"DELETE FROM {table} WHERE batch = ?", (batch.id,))


@pytest.fixture(scope="module")
def restored(module_lab):
    gateway, gate = module_lab.serve(models={"m": {"urls": [module_lab.engine().url]}}), module_lab.folder / "go"
    batches = {case: nearly_done(gateway, gate) for case in CASES}
    finished = ended(gateway.openai, submit(gateway.openai, map(echo, range(3))))
    gateway.stop()
    for (status, harm), batch in [*batches.items(), (("in_progress", "folder gone"), finished)]:
        set_back(gateway, batch, status)
        HARMS[harm](folder_of(gateway, batch))
    gate.touch()
    return SimpleNamespace(gateway=gateway.start(), client=gateway.openai, batches=batches, finished=finished)


@pytest.mark.parametrize("case", CASES, ids=", ".join)
def test_it_runs_again_what_it_can_or_ends_and_says_why(restored, case):
    client = restored.client
    batch = ended(client, restored.batches[case], 20)
    good, failed = answers(client, batch), errors(client, batch)
    assert (batch.status, len(good)) == CASES[case]
    assert (batch.request_counts.completed, batch.request_counts.failed) == (len(good), len(failed))
    assert set(good) <= set(echoes(range(3)))
    assert sorted(custom_id for custom_id, _ in good + failed) == ([] if case[0] == "validating" else ["0", "1", "2"])
    codes = [error.code for error in batch.errors.data] if batch.errors else []
    assert codes == ([] if batch.status == "completed" else ["files_lost"])


def test_one_that_ended_after_the_database_was_copied_keeps_its_results(restored):
    batch = ended(restored.client, restored.finished, 20)
    assert (batch.status, answers(restored.client, batch)) == ("completed", echoes(range(3)))


def test_a_spool_that_is_lost_while_it_is_written_leaves_no_hole(restored, tmp_path):
    batch = nearly_done(restored.gateway, tmp_path / "go")
    spool(folder_of(restored.gateway, batch)).unlink()
    (tmp_path / "go").touch()
    assert answers(restored.client, ended(restored.client, batch, 20)) == echoes(range(3))


def test_a_data_folder_that_is_not_mounted_is_waited_for(lab, tmp_path):
    (disk := tmp_path / "disk").mkdir()
    (mount := lab.folder / "state").symlink_to(disk)
    (bare := tmp_path / "bare").mkdir()
    gateway = lab.serve(models={"m": {"urls": [lab.engine().url]}}, database=f"sqlite:///{tmp_path}/hotpool.db")
    batch = nearly_done(gateway, tmp_path / "go")

    def point_at(folder):
        (link := tmp_path / "link").symlink_to(folder)
        link.replace(mount)

    point_at(bare)
    (tmp_path / "go").touch()
    eventually(lambda: any("is it mounted" in line["message"] for line in gateway.log()), 20)
    assert not list(bare.glob("batches"))
    point_at(disk)
    batch = ended(gateway.openai, batch)
    assert (batch.errors, answers(gateway.openai, batch)) == (None, echoes(range(3)))
    assert len(lab.journal("request")) == 3
