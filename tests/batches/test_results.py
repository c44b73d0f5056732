"""A run's files and their results, without a gateway."""

import io
import json

import pytest
from openai.types import Batch

from hotpool import HotpoolError
from hotpool.batch.inputs import make_items
from hotpool.batch.labels import ROWS
from hotpool.batch.options import Options
from hotpool.batch.plan import write_plan
from hotpool.batch.records import Record
from hotpool.batch.results import Results
from hotpool_core.batch_format import BatchLimits


def planned(folder, quota=1 << 20):
    options = Options(model="m", keep=["text"])
    items = make_items([Record("in.csv", "line 2", {"text": text}) for text in "abc"], options)
    return write_plan(items, options, folder, BatchLimits(1 << 20, 100, 1 << 20, quota), lambda _: None)


def joined(folder, *ids):
    lines = [{"id": f"req_{n}", "custom_id": each, "error": {"message": "Lost."}} for n, each in enumerate(ids)]
    files = {"rows": (folder / planned(folder).rows).read_bytes(), "bad": "\n".join(map(json.dumps, lines)).encode()}
    batch = Batch.construct(id="batch_1", error_file_id="bad", metadata={ROWS: "rows"})
    with Results.of([batch], lambda name: io.BytesIO(files[name])) as results:
        return [(result.custom_id, *result.kept) for result in results]


def test_a_line_whose_id_is_lost_keeps_its_row_and_so_do_those_after_it(tmp_path):
    assert joined(tmp_path, "1", "", "3") == [("1", "a"), ("2", "b"), ("3", "c")]


def test_a_result_that_has_no_row_is_not_passed_over(tmp_path):
    with pytest.raises(HotpoolError, match="`other` is not among"):
        joined(tmp_path, "1", "other", "3")


def test_requests_that_could_be_uploaded_but_not_started_are_refused_beforehand(tmp_path):
    size = (tmp_path / planned(tmp_path).parts[0]).stat().st_size
    assert planned(tmp_path, 2 * size).records == 3
    with pytest.raises(HotpoolError, match="quota"):
        planned(tmp_path, 2 * size - 1)
