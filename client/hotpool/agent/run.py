"""`hotpool.run_agent`."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, overload

import openai

from hotpool.agent.chat_model import ChatModel, Client, ask_draft
from hotpool.agent.threads import in_own_thread
from hotpool.agent.toolbox import Toolbox
from hotpool_speculation.budget import Counts
from hotpool_speculation.calls import Message, calls_in, text_of, tool_message
from hotpool_speculation.patterns import FromPatterns
from hotpool_speculation.predictors import DraftModel, FromTheStream
from hotpool_speculation.speculator import Predictor, Speculator


@dataclass(frozen=True)
class AgentResult:
    messages: list[Message]  # the whole history, with the ones that were given
    counts: Counts
    cache_hits: int  # the hits with which Hotpool went on by itself
    finished: bool  # false if the turns, or a call's tokens, ran out before an answer

    @property
    def text(self) -> str:
        """The answer."""
        return text_of(self.messages[-1].get("content")) if self.finished else ""


async def run_agent_async(
    client: Client,
    *,
    model: str,
    messages: Iterable[Any],
    tools: Toolbox,
    draft_model: str | None = None,
    draft_client: Client | None = None,
    draft_samples: int = 1,
    speculate: bool = True,
    predictors: Sequence[Predictor] | None = None,
    tool_cache: bool | None = None,
    max_turns: int = 20,
    user: Callable[[list[Message]], str | None] | None = None,
    **options: Any,
) -> AgentResult:
    """Have the model use the tools until it answers. `options`, such as `temperature`, go to each chat completion.

    Guesses come from the model's own stream, the toolbox's learned patterns and, if it is given, `draft_model`;
    `predictors` replaces the first two. With `user`, the conversation goes on for as long as that returns a reply, and
    guesses are kept from one answer to the next. By default, they go to the tool cache only of a model with the plugin.
    """
    history = [dict(message) if isinstance(message, Mapping) else message.to_dict() for message in messages]
    given, request = len(history), {"model": model, **({"tools": tools.schemas} if tools.kinds else {})}
    chosen: list[Predictor] = (
        [FromTheStream(), FromPatterns(tools.patterns, tools.thread)] if predictors is None else list(predictors)
    )
    if draft_model:
        draft = request | {"model": draft_model} | {name: options[name] for name in options.keys() & {"extra_body"}}
        chosen.append(DraftModel(partial(ask_draft, draft_client or client, draft), draft_samples))
    speculator = Speculator(
        tools.run, tools.kinds, chosen if speculate else (), budget=tools.budget, keep_alive=tools.keep_alive
    )
    async with speculator:
        chat = ChatModel(client, request | options, speculator, tool_cache=tool_cache)
        finished = await converse(chat, speculator, history, max_turns)
        while finished and user and (reply := await in_own_thread(partial(user, list(history)))):
            history.append({"role": "user", "content": reply})
            finished = await converse(chat, speculator, history, max_turns)
    if speculate and predictors is None:
        await tools.learn(history, start=given)
    return AgentResult(history, speculator.counts, chat.cache_hits, finished and not chat.cut_short)


async def converse(
    model: Callable[[list[Message]], Awaitable[Message]],
    speculator: Speculator,
    messages: list[Message],
    max_turns: int,
) -> bool:
    """Add to `messages` until the model answers without a call. Returns false if its turns ran out first."""
    start = len(messages)

    def turns() -> list[int]:
        return [index for index in range(start, len(messages)) if messages[index].get("role") == "assistant"]

    while len(turns()) < max_turns:
        speculator.begin_turn(messages)
        messages.append(reply := await model(messages))
        if surplus := turns()[max_turns:]:  # a server may take several turns in one response
            del messages[surplus[0] :]
            break
        if not (calls := calls_in(reply)):
            return True
        results = await speculator.run([call for _, call in calls])
        messages += [tool_message(call_id, each.text) for (call_id, _), each in zip(calls, results, strict=True)]
    return False


@overload
def run_agent(client: openai.OpenAI, **arguments: Any) -> AgentResult: ...


@overload
def run_agent(client: openai.AsyncOpenAI, **arguments: Any) -> Coroutine[Any, Any, AgentResult]: ...


def run_agent(client: Client, **arguments: Any) -> AgentResult | Coroutine[Any, Any, AgentResult]:
    """Takes the arguments of `run_agent_async`. With an `AsyncOpenAI` client, await what it returns."""
    run = run_agent_async(client, **arguments)
    if isinstance(client, openai.AsyncOpenAI):
        return run
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:  # in a notebook, whose own loop is running
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(_run_to_end, run).result()
    return _run_to_end(run)


def _run_to_end(run: Coroutine[Any, Any, AgentResult]) -> AgentResult:
    with asyncio.Runner() as runner:
        try:
            return runner.run(run)
        finally:  # or closing the loop would wait for a wrong guess that still runs in `asyncio.to_thread`
            runner.get_loop().set_default_executor(ThreadPoolExecutor(1))
