"""Some programs quote a TSV file's cells as in CSV, and others write a quotation mark like any character."""

import csv
import io

import pytest

from hotpool.batch.options import Options
from hotpool_core.errors import HotpoolError
from tests.support.documents import prompts_in

AWKWARD = ['"Smart" owls', 'A disk of 3.5"', "One\ntwo, three", "a\tb", '"Hello"', "def f():\n\tif x:\n\t\treturn 1"]


def prompts(tmp_path, text, name="a.tsv"):
    (path := tmp_path / name).write_text(text)
    return [prompt for _, prompt in prompts_in(path, Options(model="m"))]


@pytest.mark.parametrize(
    "cells",
    [
        ['"Smart" owls', "Plain"],
        ['"Big owls', "Plain"],
        ['"Big owls', "Plain", 'A disk of 3.5"', '"Hello"', '"Smart" owls'],
    ],
)
def test_marks_that_cannot_be_quoting_are_text(tmp_path, cells):
    assert prompts(tmp_path, "id\tprompt\n" + "".join(f"{n}\t{cell}\n" for n, cell in enumerate(cells))) == cells


@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_cells_that_a_spreadsheet_quoted_are_unquoted(tmp_path, quoting):
    csv.writer(text := io.StringIO(), "excel-tab", quoting=quoting).writerows([("id", "prompt"), *enumerate(AWKWARD)])
    assert prompts(tmp_path, text.getvalue()) == AWKWARD


@pytest.mark.parametrize(
    "text",
    [
        'id\tprompt\n1\t"Big owls\n2\tPlain\n3\tA disk of 3.5"\n',
        'id\tprompt\tnote\n1\t"Big owls\n2\tPlain\n\n3\tA disk of 3.5"\tok\n',
        'prompt\tid\n"Big owls\t1\nA disk of 3.5"\t2\n',
        'prompt\tsize\n"Big owls\t3.5"\n',
        'prompt\n"Big owls\nA disk of 3.5"\n',
        'id\tprompt\n1\t"One\ntwo"\n2\t"Cut short\n',
        'id\tprompt\n1\t"Smart" owls\n2\t"Say ""hello"""\n',
        '"id"\t"prompt"\n"1"\t"Say \\"hello\\""\n',
        'prompt\tlabel\n"Big owls\nPlain\nA disk of 3.5"\n',
        'size (")\tprompt\n1\t"Big owls\n2\tPlain\n3\tA disk of 3.5"\n',
    ],
    ids=[
        *("rows", "ragged", "first column", "one row", "one column", "cut short", "both ways", "backslashes"),
        *("empty cells left out", "inches in the header"),
    ],
)
def test_a_mark_that_can_be_read_two_ways_is_named(tmp_path, text):
    with pytest.raises(HotpoolError, match=r"line \d: .*quotation mark"):
        prompts(tmp_path, text)


def test_a_single_column_is_not_split_at_its_commas(tmp_path):
    assert prompts(tmp_path, 'prompt\nOne, two\n"Smart" owls\n') == ["One, two", '"Smart" owls']


def test_a_stray_mark_in_csv_is_named(tmp_path):
    with pytest.raises(HotpoolError, match=r"line 2: .*quotation mark"):
        prompts(tmp_path, 'id,prompt\n1,"Smart" owls\n', "a.csv")
