"""The plugin's parts that need no vLLM, and what happens where vLLM will not have it."""

import asyncio
from dataclasses import dataclass
from types import SimpleNamespace

import pytest

from hotpool_core.errors import SettingsError
from hotpool_core.settings import parse
from hotpool_endpoints.vllm_plugin import residency
from hotpool_endpoints.vllm_plugin.drafts import Drafts
from hotpool_endpoints.vllm_plugin.residency import Residents
from tests.support.waiting import eventually

OPEN, STOP = 1, 0
NEWEST, OLDER, OTHER_TOOL = (OPEN, 10, 21, 9, STOP, 7), (OPEN, 10, 22, 9, STOP, 7), (OPEN, 11, 23, 9, STOP, 7)


@pytest.mark.parametrize(
    ("output", "most", "draft"),
    [
        ([5, 10], 8, []),
        ([5, OPEN], 8, [10, 21, 9]),
        ([5, OPEN], 2, [10, 21]),
        ([OPEN, 11], 8, [23, 9]),
        ([OPEN, 10, 22], 8, [9]),
        ([OPEN, 10, 24], 8, []),
        ([OPEN, 10, 21, 9], 8, []),
    ],
)
def test_a_draft_is_the_rest_of_the_call_that_has_begun_and_never_holds_a_stop(output, most, draft):
    drafts = Drafts()
    drafts.calls = [NEWEST, OLDER, OTHER_TOOL]
    assert drafts.propose(output, {STOP}, most) == draft


def test_a_second_call_is_offered_another_guess():
    drafts = Drafts()
    drafts.calls = [NEWEST, OLDER]
    assert [drafts.propose(output, {STOP}, 8)[1] for output in ([OPEN], [*NEWEST[:4], 8, OPEN])] == [21, 22]


@dataclass(eq=False)
class Sequence:
    engine: list
    setup: object = None
    computed: object = ()

    async def run(self, turn):
        self.computed = [*turn.prompt, 99]
        yield SimpleNamespace(finished=True)

    async def end(self):
        self.engine.remove(self)


class Engine(list):
    """The requests that it has."""

    def __init__(self, slots):
        self.residents = Residents(slots, self.__len__, lambda tag: tag != "unguessed")

    async def turn(self, tag, *prompt):
        def begin():
            self.append(Sequence(self))
            return self[-1]

        async for _ in self.residents.run(tag, SimpleNamespace(prompt=list(prompt), setup=None), begin):
            pass
        await asyncio.sleep(0)
        return list(self)


async def test_a_turn_is_appended_only_to_its_own_sequence_and_only_if_that_is_its_start():
    engine = Engine(slots=16)
    first = await engine.turn("a", 1)
    assert await engine.turn("a", 1, 99, 2) == first
    assert len(await engine.turn("b", 1, 99, 2, 99, 3)) == 2
    assert first[0] not in await engine.turn("a", 1, 98, 2, 99, 3)


async def test_only_a_quarter_of_the_slots_park_and_only_for_a_response_with_guesses():
    engine = Engine(slots=8)
    assert await engine.turn("unguessed", 1) == []
    assert [len(await engine.turn(tag, 1)) for tag in "abc"] == [1, 2, 2]


async def test_a_parked_sequence_gives_way_when_the_engine_is_full():
    engine = Engine(slots=4)
    [parked] = await engine.turn("a", 1)
    for running, stays in ((2, True), (1, False)):
        engine += [object()] * running
        engine.residents.make_room()
        await asyncio.sleep(0)
        assert (parked in engine) == stays


async def test_a_parked_sequence_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(residency, "PARKED_FOR", 0.05)
    engine = Engine(slots=4)
    assert await engine.turn("a", 1)
    async with asyncio.timeout(30):
        while engine:
            await asyncio.sleep(0.01)


def test_an_engine_that_refuses_the_plugin_serves_without_it_and_that_is_said_once(lab):
    program = lab.fake_vllm()
    refusal = 'case "$*" in *--middleware*) echo "unrecognized arguments: --middleware"; exit 2;; esac\nexec '
    program.write_text(program.read_text().replace("exec ", refusal))
    gateway = lab.serve(models={"m": {"executable": program, "tool_cache": "engine"}})
    gateway.http.post("/cache-tool-output/mine", json=[{"name": "f", "output": "x"}])
    reply = gateway.chat("m", {"x-response-id": "mine"}, tools=[], script={"turns": [{"calls": [["f", {}]]}, {}]})
    assert len(reply.json()["tool_turns"]) == 2
    why = "vLLM did not start with the plugin: unrecognized arguments: --middleware"
    eventually(lambda: any("early exit is off" in line["message"] for line in gateway.log()))
    said = [line["message"] for line in gateway.log() if why in line["message"]]
    assert said == [f"the plugin's {ability} is off: {why}" for ability in ("residency", "early exit")]
    gateway.http.post("/console/sign-in", json={"key": gateway.key})
    assert why in gateway.http.get("/console/admin/models/m").text


@pytest.mark.parametrize("model", ["engine: transformers", "urls: [http://127.0.0.1:1]", "command: [x, '{port}']"])
def test_the_plugin_needs_a_vllm_that_hotpool_starts(model, tmp_path):
    with pytest.raises(SettingsError, match="tool_cache"):
        parse(f"models: {{m: {{tool_cache: engine, {model}}}}}", folder=tmp_path)


def test_only_the_plugin_changes_a_models_version(tmp_path):
    settings = parse("models: {m: {}, n: {path: m, tool_cache: engine}}", folder=tmp_path)
    plain, plugged = (settings.blueprint(name, "local") for name in "mn")
    assert plain.version == "b130f9285d85" != plugged.version  # or an upgrade would replace every replica
    assert settings.assignment("r", "n", "local", plain).tool_cache == "gateway"
