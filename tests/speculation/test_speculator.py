import asyncio
import json
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hotpool.agent.run import converse
from hotpool_speculation.budget import Budget, Counts
from hotpool_speculation.calls import ToolCall, ToolKind
from hotpool_speculation.predictors import DraftModel, FromTheStream
from hotpool_speculation.replay import run_in_virtual_time
from hotpool_speculation.speculator import Speculator, ToolFailed

KINDS = {"read": ToolKind.READ, "add": ToolKind.PURE, "write": ToolKind.WRITE}  # and `unknown`, which writes too


def saying(calls):
    entries = [
        {"id": str(n), "function": {"name": name, "arguments": json.dumps({"key": key})}}
        for n, (name, key) in enumerate(calls)
    ]
    return {"role": "assistant", "content": None, "tool_calls": entries}


def play(turns, *, speculate, tool_times=(1,), guesses_fail=False, keep_alive=60, budget=None, counts=None):
    """A turn is its calls and time, and the draft's calls and time. Returns the history, the writes and the time."""
    store, writes, runs, messages = Counter(), [], Counter(), []

    async def run_tool(call):
        key, runs[call.name] = call.arguments["key"], runs[call.name] + 1
        half = tool_times[runs.total() % len(tool_times)] / 2
        started_as = asyncio.current_task().get_coro().__name__
        await asyncio.sleep(half)
        if call.name in ("write", "unknown"):
            store[key] += 1
            writes.append((call.name, key, started_as != "main"))
        seen = store[key] if call.name != "add" else key
        await asyncio.sleep(half)
        if key == 2 or (guesses_fail and started_as == "_try"):
            raise ToolFailed(f"at {seen}")
        return str(seen)

    def turn_of(history):
        return [*turns, ([], 0, [], 0)][sum(message["role"] == "assistant" for message in history)]

    async def draft(history, number):
        await asyncio.sleep(turn_of(history)[3])
        return saying(turn_of(history)[2])

    async def main():
        async def model(history):
            calls, seconds, *_ = turn_of(history)
            for name, key in calls:
                await asyncio.sleep(seconds / len(calls))
                speculator.streamed(ToolCall.of(name, {"key": key}))
            return saying(calls)

        predictors = [DraftModel(draft), FromTheStream()] if speculate else []
        async with Speculator(
            run_tool, KINDS, predictors, budget=budget or Budget(99, 99), keep_alive=keep_alive, counts=counts
        ) as speculator:
            await converse(model, speculator, messages, 100)
        assert speculator.counts.guesses == speculator.counts.hits + speculator.counts.wasted
        return asyncio.get_running_loop().time()

    return messages, writes, run_in_virtual_time(main())


times = st.sampled_from([0, 0.1, 1, 3, 40])
calls = st.lists(
    st.tuples(st.sampled_from(["read", "read", "add", "write", "unknown"]), st.integers(0, 2)), min_size=1, max_size=4
)


@settings(max_examples=500)
@given(
    st.lists(st.tuples(calls, times, calls, times), max_size=6), st.lists(times, min_size=1, max_size=5), st.booleans()
)
def test_the_conversation_is_the_same_and_no_write_runs_on_a_guess(turns, tool_times, guesses_fail):
    plain = play(turns, speculate=False, tool_times=tool_times)
    guessed = play(turns, speculate=True, tool_times=tool_times, guesses_fail=guesses_fail)
    assert guessed[:2] == plain[:2]
    assert not any(is_guess for *_, is_guess in guessed[1])


@settings(max_examples=200)
@given(st.lists(st.tuples(calls, times, calls, times), max_size=6), times, st.booleans())
def test_the_time_saved_is_what_the_clock_says(turns, tool, guesses_fail):
    counts, options = Counts(), {"tool_times": [tool], "guesses_fail": guesses_fail}
    plain, guessed = play(turns, speculate=False, **options), play(turns, speculate=True, counts=counts, **options)
    assert counts.seconds_saved == pytest.approx(plain[2] - guessed[2], abs=1e-6)


def test_calls_started_from_the_stream_are_no_hits():
    play([([("read", 0), ("read", 1), ("add", 0)], 3, [], 0)], speculate=True, counts=(counts := Counts()))
    assert (counts.reads, counts.early, counts.hits, counts.guesses) == (2, 2, 0, 0)


@pytest.mark.parametrize("tool", [0.5, 1, 3])
def test_the_speed_up_is_the_papers(tool):
    turns = [([("read", 10 + n)], 1, [("read", 10 + n if n % 5 else 0)], 0.2) for n in range(10)]
    plain, guessed = (play(turns, speculate=speculate, tool_times=[tool])[2] for speculate in (False, True))
    hit, miss = max(1, 0.2 + tool), 1 + tool
    assert plain / guessed == pytest.approx(miss / (0.8 * hit + 0.2 * miss))


def test_a_guess_is_kept_across_turns_until_its_time_limit():
    turns = [([("add", 0)], 5, [("read", 1)], 0), ([("read", 1)], 5, [], 0)]
    assert [play(turns, speculate=True, keep_alive=limit)[2] for limit in (60, 8)] == [11, 12]


def test_wrong_guesses_stay_within_the_budget():
    budget = Budget(max_launches=1.5, advance=0)
    spent = 0
    for _ in range(100):
        spent += sum(budget.spend(0.9) for _ in range(5))
        budget.earn(refund=False)
    assert 45 <= spent <= 50


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ('{"a": 1, "b": {"c": [2]}}', '{"b": {"c": [2.0]}, "a": 1e0}', True),
        ("", "{}", True),
        (json.dumps('{"a": 1}'), '{"a": 1}', True),
        ('{"a": [1, 2]}', '{"a": [2, 1]}', False),
        ('{"a": "x"}', '{"a": "X"}', False),
        ('{"a": 9007199254740993}', '{"a": 9007199254740992}', False),
        ('{"a": 9007199254740993.0}', '{"a": 9007199254740992}', False),
        ('{"a": true}', '{"a": 1}', False),
        ('{"a": null}', "{}", False),
    ],
)
def test_which_calls_are_the_same(one, other, same):
    assert (ToolCall.parse("f", one) == ToolCall.parse("f", other)) is same


def test_turns_that_a_server_took_count_towards_the_limit():
    async def model(history):
        history += [saying([("read", 0)]), {"role": "tool", "content": "0"}]
        return saying([("write", 0)])

    async def main():
        async with Speculator(None, KINDS, [], budget=Budget(1), keep_alive=60) as speculator:
            return await converse(model, speculator, messages, max_turns=1)

    messages = []
    assert (run_in_virtual_time(main()), len(messages)) == (False, 2)
