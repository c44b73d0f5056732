"""`hotpool.speculate`, in real frameworks. A scripted model asks for a read only once that has been run on a guess."""

import asyncio
import contextvars
import json
import threading
import typing
from datetime import date, timedelta

import agents
import langchain_core.tools
import openai
import pydantic
import pydantic_ai
import pytest
from langgraph.prebuilt import ToolRuntime

import hotpool
from tests.support import frameworks
from tests.support.lab import ANSWER
from tests.support.waiting import eventually

READS = ["shelf", "count"]


@pytest.fixture(scope="module")
def engine(module_lab):
    return openai.OpenAI(base_url=module_lab.engine().url, api_key="none")


class Stock:
    def __init__(self, folder):
        self.folder, self.counted, self.numbers = folder, [], {}

        def shelf(name: str, limit: int = 2) -> str:
            """List the items on a shelf."""
            return json.dumps([f"{name}-{number}" for number in range(limit)])

        def count(item: str) -> str:
            """Say how many of an item there are."""
            seen = self.numbers.get(item, 0)
            self.counted.append(item)
            (folder / item).touch()
            return f"{seen} of {item}"

        def add(item: str) -> str:
            """Add one of an item."""
            self.numbers[item] = self.numbers.get(item, 0) + 1
            return "added"

        async def count_async(item: str) -> str:
            """Say how many of an item there are."""
            return count(item)

        async def shelf_async(name: str) -> str:
            """List the items on a shelf."""
            return shelf(name)

        count_async.__name__, shelf_async.__name__ = "count", "shelf"
        self.plain, self.awaited = [shelf, count, add], [shelf_async, count_async, add]

    def script(self, name, *, gated):
        """Both items are counted on a guess, but the second is added to before the model asks for it."""
        first, second = ({"item": f"{name}-{number}"} for number in range(2))
        turns = [[["shelf", {"name": name}]], [["count", first]], [["add", second]], [["count", second]]]
        turns = [{"calls": calls, "think": 0.1} for calls in turns]
        for turn, item in zip(turns[1:3], (first, second), strict=True) if gated else ():
            turn["gate"] = str(self.folder / item["item"])
        return {"extra_body": {"script": {"turns": [*turns, {}]}}}

    def lesson(self):
        calls = [["shelf", {"name": "a"}], ["count", {"item": "a-0"}], ["count", {"item": "a-1"}]]
        return {"extra_body": {"script": {"turns": [*({"calls": [call], "think": 0.2} for call in calls), {}]}}}


class Count(langchain_core.tools.BaseTool):
    name: str = "count"
    description: str = "Say how many of an item there are."
    function: object

    def _run(self, item: str) -> str:
        return self.function(item)


async def in_a_thread(*args, **options):
    return await asyncio.to_thread(frameworks.langgraph_sync, *args, **options)


def each(wrap, which="plain"):
    return lambda stock: list(map(wrap, getattr(stock, which)))


WAYS = {
    "LangGraph": (in_a_thread, each(langchain_core.tools.tool)),
    "LangGraph, async": (frameworks.langgraph, each(langchain_core.tools.tool, "awaited")),
    "LangGraph, functions": (in_a_thread, lambda stock: stock.plain),
    "LangGraph, a subclass": (frameworks.langgraph, lambda s: [s.plain[0], Count(function=s.plain[1]), s.plain[2]]),
    "pydantic-ai": (frameworks.pydantic_ai, each(pydantic_ai.Tool, "awaited")),
    "pydantic-ai, functions": (frameworks.pydantic_ai, lambda stock: stock.plain),
    "Agents SDK": (frameworks.agents_sdk, each(agents.function_tool, "awaited")),
}


@pytest.mark.parametrize("way", WAYS)
async def test_a_read_runs_before_the_model_asks_and_a_write_is_always_seen(engine, tmp_path, way):
    (run, tools_of), stock = WAYS[way], Stock(tmp_path)
    tools = hotpool.speculate(tools_of(stock), read_only=READS)
    await run(engine, tools, "Go", **stock.lesson())
    before = tools.counts.hits
    said = await run(engine, tools, "Go", **stock.script("b", gated=True))
    assert said == ['["b-0", "b-1"]', "0 of b-0", "added", "1 of b-1", ANSWER]
    assert (tools.counts.hits > before, stock.counted.count("b-0")) == (True, 1)


@pytest.mark.parametrize("framework", ["pydantic-ai", "Agents SDK"])
async def test_a_guess_has_the_context_of_its_own_run_and_serves_no_other(engine, tmp_path, framework):
    stock, counted = Stock(tmp_path), []

    def seen_by(user, item):
        counted.append((user, item))
        (tmp_path / f"{user} {item}").touch()
        return f"{user}'s {item}"

    def with_deps(ctx: pydantic_ai.RunContext[str], item: str) -> str:
        return seen_by(ctx.deps, item)

    def with_context(ctx: agents.RunContextWrapper[str], item: str) -> str:
        return seen_by(ctx.context, item)

    if framework == "pydantic-ai":
        run, tools = frameworks.pydantic_ai, [stock.plain[0], pydantic_ai.Tool(with_deps, name="count")]
    else:
        count = agents.function_tool(with_context, name_override="count")
        run, tools = frameworks.agents_sdk, [agents.function_tool(stock.plain[0]), count]
    tools = hotpool.speculate(tools, read_only=READS)

    def script(*turns):
        return {"extra_body": {"script": {"turns": [*turns, {}]}}}

    await run(engine, tools, "Go", context="ada", **stock.lesson())
    listing = script({"calls": [["shelf", {"name": "b"}]]})
    listing["extra_body"]["script"]["turns"][-1]["gate"] = str(tmp_path / "ada b-0")
    await run(engine, tools, "Go", context="ada", **listing)
    said = await run(engine, tools, "Go", context="bob", **script({"calls": [["count", {"item": "b-0"}]]}))
    assert said == ["bob's b-0", ANSWER]


def taught(tools, shelf, count):
    """In a loop of one's own. Each turn ends once Hotpool has seen that it is over."""
    for name in "ab":
        for item in json.loads(in_its_own_turn(shelf, name)):
            in_its_own_turn(count, item)
    return tools


def in_its_own_turn(tool, *args, **kwargs):
    from hotpool_speculation.follower import QUIET

    try:
        return tool(*args, **kwargs)
    finally:
        threading.Event().wait(3 * QUIET)  # as a model would


def test_plain_functions_with_other_context_variables_get_no_guess_of_anothers(tmp_path):
    user, stock, counted = contextvars.ContextVar("user"), Stock(tmp_path), []

    def count(item: str):
        counted.append((user.get(), item))
        return user.get()

    tools = hotpool.speculate({"shelf": stock.plain[0], "count": count}, read_only=READS)
    user.set("ada")
    taught(tools, *tools.values())["shelf"]("c")
    eventually(lambda: ("ada", "c-0") in counted)
    user.set("bob")
    assert tools["count"]("c-0") == "bob"


def test_a_guess_that_fails_is_run_again_and_an_exception_reaches_the_caller(tmp_path):
    stock, tried, main = Stock(tmp_path), [], threading.current_thread()

    def count(item: str):
        tried.append(item)
        if item.startswith("c") and (threading.current_thread() is not main or item == "c-1"):
            raise SystemExit(item)
        return 7

    shelf, count = tools = hotpool.speculate([stock.plain[0], count], read_only=[stock.plain[0], count])
    taught(tools, shelf, count)
    shelf("c")
    eventually(lambda: {"c-0", "c-1"} <= set(tried))
    assert count(item="c-0") == 7
    with pytest.raises(SystemExit, match="c-1"):
        count("c-1")


def test_a_guess_gets_typed_arguments_and_what_was_learned_can_be_kept(tmp_path):
    asked = []

    def weather(day: date):
        asked.append(day)
        return {"weekday": day.strftime("%A")}

    [tool] = tools = hotpool.speculate([weather], read_only="weather")
    for days in range(4):
        in_its_own_turn(tool, date(2026, 2, 20) + timedelta(days))
    tools.save(tmp_path / "patterns.json")
    [tool] = tools = hotpool.speculate(
        [weather], read_only="weather", patterns=hotpool.Patterns.load(tmp_path / "patterns.json")
    )
    tool(date(2026, 5, 31))
    eventually(lambda: date(2026, 6, 1) in asked)
    with pytest.raises(AttributeError):
        tool("2026-06-01")  # the same as JSON, but not to the function
    assert (tool(date(2026, 6, 1)), tools.counts.hits) == ({"weekday": "Monday"}, 1)


async def test_a_guess_cannot_read_the_state_of_an_earlier_step(engine, tmp_path):
    stock = Stock(tmp_path)

    def shelf(name: str, runtime: ToolRuntime) -> str:
        """List the items on a shelf."""
        return stock.plain[0](name)

    def count(item: str, runtime: ToolRuntime) -> str:
        """Say how long the conversation is."""
        (tmp_path / item).touch()
        return str(len((runtime.state or {}).get("messages", ())))

    tools = hotpool.speculate([shelf, count, stock.plain[2]], read_only=READS)
    await frameworks.langgraph(engine, tools, "Go", **stock.lesson())
    assert (await frameworks.langgraph(engine, tools, "Go", **stock.script("b", gated=True)))[1::2] == ["4", "8"]


@pytest.mark.parametrize(
    ("tools", "read_only", "words"),
    [
        ([json.dumps], ["dumsp"], "Did you mean `dumps`"),
        ([json.dumps, json.dumps], [], "same name"),
        ([{"type": "web_search"}], [], "cannot see the calls of a dict"),
        ([agents.WebSearchTool()], [], "cannot see the calls of a WebSearchTool"),
        ([pydantic_ai.Tool(lambda: 1, name="f", requires_approval=True)], ["f"], "approval"),
        ([agents.function_tool(lambda: 1, name_override="f", needs_approval=True)], ["f"], "approval"),
    ],
)
def test_what_cannot_be_guessed_safely_is_refused(tools, read_only, words):
    with pytest.raises(hotpool.HotpoolError, match=words):
        hotpool.speculate(tools, read_only=read_only)


@pytest.mark.parametrize("option", [{"patterns": "patterns.json"}, {"keep_alive": "60s"}, {"max_launches": 0}])
def test_an_option_of_the_wrong_kind_is_named(option):
    with pytest.raises(hotpool.HotpoolError, match=next(iter(option))):
        hotpool.speculate([], read_only=[], **option)


async def test_runs_in_one_trace_share_no_guess(engine, tmp_path):
    user, stock = contextvars.ContextVar("user"), Stock(tmp_path)

    def count(item: str) -> str:
        (tmp_path / item).touch()
        return user.get()

    tools = hotpool.speculate(map(agents.function_tool, (stock.plain[0], count)), read_only=[stock.plain[0], count])
    turns = {
        "ada": [{"calls": [["shelf", {"name": "b"}]]}, {"gate": str(tmp_path / "b-0")}],
        "bob": [{"calls": [["count", {"item": "b-0"}]]}, {}],
    }
    user.set("ada")
    await frameworks.agents_sdk(engine, tools, "Go", **stock.lesson())
    with agents.trace("both"):
        for name in turns:
            user.set(name)
            said = await frameworks.agents_sdk(engine, tools, "Go", extra_body={"script": {"turns": turns[name]}})
    assert said == ["bob", ANSWER]


def test_langchains_tools_are_guessed_in_a_loop_of_ones_own_for_the_same_settings(tmp_path):
    stock = Stock(tmp_path)
    shelf, count = tools = hotpool.speculate(map(langchain_core.tools.tool, stock.plain[:2]), read_only=READS)
    ada, bob = ({"configurable": {"user": name}} for name in ("ada", "bob"))
    taught(tools, lambda name: shelf.invoke({"name": name}, ada), lambda item: count.invoke({"item": item}, ada))
    shelf.invoke({"name": "c"}, ada)
    eventually(lambda: "c-0" in stock.counted)
    count.invoke({"item": "c-0"}, ada)
    assert stock.counted.count("c-0") == 1
    eventually(lambda: "c-1" in stock.counted)
    count.invoke({"item": "c-1"}, bob)
    assert stock.counted.count("c-1") == 2


class RunContext(pydantic.BaseModel):
    """A program's own."""

    item: str
    detail: typing.Literal["Callbacks", "none"] = "none"


def test_a_lone_model_is_guessed_by_its_fields_whatever_its_class_is_called(tmp_path):
    stock = Stock(tmp_path)

    def count(query: RunContext):
        return stock.plain[1](query.item)

    shelf, count = tools = hotpool.speculate([stock.plain[0], count], read_only=READS)
    taught(tools, shelf, lambda item: count(RunContext(item=item)))
    shelf("c")
    eventually(lambda: {"c-0", "c-1"} <= set(stock.counted))
    assert (count(RunContext(item="c-1")), stock.counted.count("c-1")) == ("0 of c-1", 1)


def test_the_name_of_an_undeclared_argument_is_not_learned(tmp_path):
    tools = hotpool.speculate({"find": lambda topic="", **filters: "a-1"}, read_only="find")
    for arguments in ({"topic": "owls"}, {"topic": "a-1"}, {"ada_lovelace": "a-1"}):
        in_its_own_turn(tools["find"], **arguments)
    tools.save(saved := tmp_path / "patterns.json")
    assert ("topic" in saved.read_text(), "ada_lovelace" in saved.read_text()) == (True, False)


@pytest.mark.parametrize("how", ["as a coroutine", "after an error"])
def test_a_write_that_takes_effect_after_its_call_has_returned_is_seen(tmp_path, how):
    stock = Stock(tmp_path)

    async def later(item):
        stock.plain[2](item)

    def add(item: str):
        if how == "after an error":
            raise TimeoutError
        return later(item)

    shelf, count, add = tools = hotpool.speculate([*stock.plain[:2], add], read_only=READS)
    taught(tools, shelf, count)
    try:
        rest = in_its_own_turn(add, "c-0")
    except TimeoutError:
        rest = later("c-0")
    in_its_own_turn(shelf, "c")
    asyncio.run(rest)
    assert count("c-0") == "1 of c-0"


def test_a_program_is_told_once_that_its_guesses_keep_failing(tmp_path, caplog):
    main = threading.current_thread()

    def count(item: str):
        if threading.current_thread() is not main:
            raise LookupError(item)

    shelf, count = tools = hotpool.speculate([Stock(tmp_path).plain[0], count], read_only=READS)
    for _ in range(3):
        taught(tools, shelf, count)
    eventually(lambda: caplog.messages)
    assert ["`count` keep failing, the last with LookupError" in each for each in caplog.messages] == [True]
