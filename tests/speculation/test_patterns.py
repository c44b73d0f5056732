import json
import random
import re
from datetime import date, timedelta

import pytest

from hotpool_core.errors import HotpoolError
from hotpool_speculation.calls import ToolCall, ToolKind
from hotpool_speculation.patterns import Patterns
from hotpool_speculation.patterns.state import DialogueState
from hotpool_speculation.replay import Replay
from hotpool_speculation.timings import Timings
from tests.support.batches import jsonl
from tests.support.lab import ROOT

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


def calling(*steps):
    """Each step is a tool, its arguments and its result."""
    messages = [{"role": "user", "content": "Go on."}]
    for name, arguments, result in steps:
        function = {"name": name, "arguments": json.dumps(arguments)}
        messages.append({"role": "assistant", "content": None, "tool_calls": [{"id": "c", "function": function}]})
        messages.append({"role": "tool", "tool_call_id": "c", "content": json.dumps(result)})
    return messages


def code(draw):
    return "".join(draw.choices("ABCDEFGHIJKLMNOPQRSTUVWXYZ", k=4))


def next_day(draw):
    first, site = date(2026, 1, 1) + timedelta(draw.randrange(365)), code(draw)
    return [("read", {"site": site, "day": str(first + timedelta(days))}, []) for days in range(2)]


def way_back(draw):
    one, other = code(draw), code(draw)
    return [("read", {"from": one, "to": other}, []), ("read", {"from": other, "to": one}, [])]


def next_page(draw):
    topic, page = code(draw), draw.randrange(10, 99)
    return [("read", {"topic": topic, "page": number}, []) for number in (page, page + 1)]


def next_offset(draw):
    start, size = draw.randrange(100, 999), draw.randrange(10, 99)
    return [("read", {"skip": skip, "take": size}, []) for skip in (start, start + size)]


def from_three_places(draw):
    site, run, tag = code(draw), code(draw), code(draw)
    known = [("other", {"x": site}, {"runs": [{"id": run}]}), ("other", {"y": code(draw)}, {"best": tag})]
    return [*known, ("read", {"site": site, "run": run, "tag": tag}, [])]


def every_item(draw):
    items = [{"id": code(draw), "day": draw.randrange(10**6)} for _ in range(12)]
    return [("other", {}, {"found": items}), *(("read", item, []) for item in items)]


@pytest.mark.parametrize(
    ("task", "guessable"),
    [(next_day, 1), (way_back, 1), (next_page, 1), (next_offset, 1), (from_three_places, 1), (every_item, 12)],
)
def test_arguments_are_found_near_earlier_ones_and_in_several_places(task, guessable):
    replay = Replay({"read": ToolKind.READ, "other": ToolKind.PURE}, generation=1, tool=1)
    lessons, *trials = ([calling(*task(random.Random(seed))) for seed in range(n, n + 8)] for n in (0, 100))
    assert replay.run(trials[0], replay.train(lessons), learn=False).hits >= 7 * guessable


def test_no_name_of_a_tool_or_a_key_matters():
    def figures(rename):
        def renamed(seed):
            text = json.dumps(conversation(seed))
            return json.loads(re.sub(rf"\b({names})(?=\\?\")", lambda found: rename(found[1]), text))

        replay = Replay({rename(tool): ToolKind.READ for tool in READS}, generation=1, tool=3)
        patterns = replay.train(map(renamed, range(3)))
        state = DialogueState().then(renamed(50)[:9])
        return [*patterns.predict(state, replay.kind).values()], replay.run([renamed(51), renamed(52)], patterns)

    names = "|".join([*READS, "sample", "runs", "run", "state", "setup", "detector", "day"])
    assert figures(str) == figures(lambda name: f"9 {name[::-1].upper()}")


def test_the_call_that_was_just_answered_is_not_guessed_again():
    replay, draw = Replay({"read": ToolKind.READ}, generation=1, tool=1), random.Random(0)
    question = [{"role": "user", "content": f"What is record {code(draw)}?"} for _ in range(14)]
    answers = [calling(("read", {"id": asked["content"][-5:-1]}, "Owls"))[1:] for asked in question]
    done = {"role": "assistant", "content": "Owls."}
    totals = replay.run([[q, *a, done] for q, a in zip(question, answers, strict=True)], Patterns())
    assert (totals.launches, totals.hits >= 12) == (14, True)


def test_of_two_calls_that_are_as_likely_the_slower_is_worth_more():
    timings = Timings()
    timings.note_turn(1)
    timings.note_tool("quick", 0.1)
    timings.note_tool("slow", 5)
    assert timings.worth("slow", 0.3, 0.3) > 0.3 > timings.worth("quick", 0.3, 0.3)
    assert timings.worth("quick", 0.3, 0) < 0.01 < 0.3 < timings.worth("slow", 0.3, 0)


def test_released_patterns_still_guess():
    [file] = (ROOT / "tests/data/stored/0007-sqlite/data_dir/patterns").iterdir()
    state = DialogueState().after([(ToolCall.of("search", {"topic": "elk"}), '{"records": ["elk-1"]}')])
    assert [*Patterns.load(file).predict(state, lambda name: ToolKind.READ)] == [
        ToolCall.of("get_record", {"record": "elk-1"})
    ]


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
