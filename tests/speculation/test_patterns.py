import json
import random
import re

import pytest

from hotpool_core.errors import HotpoolError
from hotpool_speculation.calls import ToolKind
from hotpool_speculation.patterns import Patterns
from hotpool_speculation.replay import Replay
from tests.support.batches import jsonl

READS = ("find_sample", "get_run", "get_calibration")
KINDS = dict.fromkeys(READS, ToolKind.READ)


def conversation(seed):
    """A sample is named by the user; each of its runs is read; then a calibration that the last run names."""
    draw = random.Random(seed)
    sample, runs = f"XQ-{draw.randrange(10**5)}", [f"run{draw.randrange(10**6)}" for _ in range(3)]
    messages = [{"role": "user", "content": f"Please check sample {sample} from March {draw.randrange(1, 29)}, 2026."}]

    def call(name, result, **arguments):
        function = {"name": name, "arguments": json.dumps(arguments)}
        messages.append({"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": json.dumps(result)})

    call("find_sample", {"runs": {run: {"state": "done"} for run in runs}}, sample=sample)
    for run in runs:
        call("get_run", {"setup": [{"detector": f"d{run}", "day": run[3:]}]} if run == runs[-1] else {}, run=run)
    call("get_calibration", "fine", detector=f"d{runs[-1]}", day=runs[-1][3:])
    return [*messages, {"role": "assistant", "content": "All is well."}]


def trained(replay):
    patterns = Patterns()
    replay.run([conversation(seed) for seed in range(10)], patterns)
    return patterns


def test_fan_out_and_guesses_from_guesses_hide_more_than_the_next_call_could():
    replay = Replay(KINDS, generation=1, tool=3)
    figures = replay.run([conversation(seed) for seed in range(100, 120)], trained(replay), learn=False).figures()
    assert figures["hit_rate"] > 0.9
    assert figures["read_wait_hidden"] > 0.65  # fan-out alone gives 0.6, and perfect guesses of the next call 0.33
    assert figures["launches_per_read"] < 1.2


def test_saved_patterns_predict_the_same_and_hold_no_value(tmp_path):
    replay = Replay(KINDS, generation=1, tool=1)
    (patterns := trained(replay)).save(file := tmp_path / "patterns.json")
    new = [conversation(seed) for seed in range(100, 105)]
    assert replay.run(new, Patterns.load(file), learn=False) == replay.run(new, patterns, learn=False)
    assert not re.search(r"XQ|run\d|March|setup", file.read_text())
    file.write_text('{"format": 2}')
    with pytest.raises(HotpoolError, match="newer Hotpool"):
        Patterns.load(file)


def test_the_report_command(lab):
    for name, seeds in (("train", range(10)), ("test", range(100, 110))):
        (lab.folder / name).write_bytes(jsonl(*({"messages": conversation(seed)} for seed in seeds)))

    def report(*options, read_only=",".join(READS)):  # noqa: B008
        return lab.hotpool(
            "speculate", "report", "test", "--read-only", read_only, "--train", "train", "--json", *options
        )

    figures = json.loads(report("--generation", "2s", "--tool", "2s").stdout)
    assert figures["read_wait_hidden"] == figures["hit_rate"] > 0.9
    assert figures["time_saved"] == pytest.approx(figures["hit_rate"] * 5 / 11, abs=0.001)
    without = json.loads(report("--max-launches", 1).stdout)
    assert (without["hit_rate"], without["launches_per_read"]) == (0, 1)
    assert "Did you mean `get_run`?" in report(read_only="get_rnu").stderr
    (lab.folder / "test").write_text('\n{"messages": 1}')
    assert "test, line 2: `messages` must be a list" in report().stderr
