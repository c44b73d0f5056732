"""What one gateway process learns, the others get."""

import asyncio
import json

from hotpool_gateway.agents.learner import Learner
from hotpool_gateway.agents.tools.servers import Tool
from hotpool_speculation.calls import ToolCall, ToolKind
from hotpool_speculation.patterns.state import DialogueState

TOOLS = {
    name: Tool(None, name, ToolKind.READ, {"parameters": {"properties": {"id": {}}}}, None)
    for name in ("list", "a", "b")
}
LISTED = [(ToolCall.of("list", {}), '["x1"]')]


def teach(learner, tool, **arguments):
    study = learner.study("agent", TOOLS)
    for results in (LISTED, [(ToolCall.of(tool, {"id": "x1"} | arguments), "")]):
        learner.thread.submit(study.follow, results)
    learner.thread.submit(study.finish)


def chances(learner):
    state, patterns = DialogueState().after(LISTED), learner.study("agent", TOOLS).patterns
    return learner.thread.submit(patterns.predict, state, lambda name: ToolKind.READ).result()


async def test_two_processes_that_learn_at_once_both_end_with_all_of_it(tmp_path):
    learners = Learner(tmp_path), Learner(tmp_path)
    for learner, tool in zip(learners, "ab", strict=True):
        teach(learner, tool)
    for _ in range(2):
        await asyncio.gather(*(learner.share() for learner in learners))
    assert chances(learners[0]) == chances(learners[1]) == chances(Learner(tmp_path))
    assert {call.name for call in chances(learners[0])} == {"list", "a", "b"}
    [saved] = (tmp_path / "patterns").iterdir()
    assert {tool: count for (tool, _), count in json.loads(saved.read_text())["recipes"]} == {"list": 2, "a": 1, "b": 1}


async def test_an_argument_that_a_caller_has_made_up_is_not_kept(tmp_path):
    teach(learner := Learner(tmp_path), "a", diagnosis="x1")
    await learner.aclose()
    [saved] = (tmp_path / "patterns").iterdir()
    assert "diagnosis" not in saved.read_text()
