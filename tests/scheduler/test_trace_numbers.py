"""A number in a trace is read as its writer meant it, or refused."""

import pytest

from hotpool_core.errors import HotpoolError
from hotpool_scheduler.simulation.trace import read


def durations(tmp_path, delimiter, *cells, column="duration"):
    rows = [("time", "model", column), *((str(n), "m", cell) for n, cell in enumerate(cells))]
    (path := tmp_path / "trace.csv").write_text("".join(delimiter.join(row) + "\n" for row in rows))
    return [arrival.duration for arrival in read(path)]


@pytest.mark.parametrize(
    ("delimiter", "cells", "problem"),
    [
        (";", ["12,5", "4.000"], "line 3: `duration` is 4.000"),
        (";", ["4.000", "12"], "line 2: `duration` is 4.000"),
        (";", ["12.5", "4,000"], "line 3: `duration` is 4,000"),
        ("\t", ["4.000", "0.5", "12,5"], "line 2: `duration` is 4.000"),
    ],
)
def test_a_mark_that_may_stand_for_thousands_is_refused(tmp_path, delimiter, cells, problem):
    with pytest.raises(HotpoolError, match=f"{problem}, .* thousands"):
        durations(tmp_path, delimiter, *cells)


@pytest.mark.parametrize(("delimiter", "other"), [(",", "12"), ("\t", "12"), (";", "0.250"), (";", "12.5")])
def test_three_decimals_are_read_where_the_point_is_a_decimal_point(tmp_path, delimiter, other):
    assert durations(tmp_path, delimiter, "4.125", other) == [4.125, float(other)]


@pytest.mark.parametrize("column", ["Duration (s)", "duration_ms"])
def test_durations_under_another_name_are_not_replaced_by_the_usual_one(tmp_path, column):
    with pytest.raises(HotpoolError, match="Name it `duration`"):
        durations(tmp_path, ",", "400", column=column)


def test_a_row_of_totals_is_named(tmp_path):
    (path := tmp_path / "trace.csv").write_text("time,model,duration\n0,m,4\nTotal,,4\n")
    with pytest.raises(HotpoolError, match="line 3: `model` is empty"):
        read(path)
