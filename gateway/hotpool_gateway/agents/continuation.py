"""Continues a response for as long as the tool cache has every output that it asks for."""

from collections.abc import Callable

from hotpool_core.errors import ApiError
from hotpool_gateway.agents.speculation_counts import SpeculationMetrics
from hotpool_gateway.agents.tool_cache import RESPONSE_ID, ToolCache, group_of
from hotpool_gateway.agents.transcript import snapshot
from hotpool_gateway.agents.turns import Turns
from hotpool_gateway.inference.call import Call, Reply
from hotpool_speculation.calls import calls_in
from hotpool_speculation.speculator import ToolResult

_MOST_TURNS = 32


async def continue_from_cache(
    call: Call, turns: Turns, cache: ToolCache, metrics: SpeculationMetrics, *, in_engine: bool
) -> Reply:
    """`in_engine`: its replicas may have the plugin. That only makes the same turns quicker."""

    def ids() -> set[str]:
        own = turns.transcript.response_id if call.body.stream else None
        return {group_of(call.caller, name) for name in (call.response_id, own) if name and RESPONSE_ID.fullmatch(name)}

    if not (in_engine and cache.guesses and "tools" in call.body.fields and (call.body.stream or call.response_id)):
        return await _continue(call, turns, cache, metrics, ids)
    with cache.guesses.passed_on(call, turns, ids):
        return await _continue(call, turns, cache, metrics, ids)


async def _continue(
    call: Call, turns: Turns, cache: ToolCache, metrics: SpeculationMetrics, ids: Callable[[], set[str]]
) -> Reply:
    person, seen = call.caller.person, set[str]()

    async def has_entries() -> bool:
        seen.update(found := await cache.entries(person, ids()) if "tools" in call.body.fields else {})
        return bool(found)

    await turns.next(turns.transcript.request(), has_entries)
    while turns.held if call.body.stream else await has_entries():
        calls = [made for _, made in calls_in(turns.transcript.message)]
        possible = calls and turns.transcript.may_continue and turns.count < _MOST_TURNS
        outputs = await cache.take(person, ids(), calls) if possible else None
        metrics.count_cached(calls=len(calls), hit=outputs is not None)
        if outputs is None:
            break
        before, held = snapshot(turns.transcript), turns.held
        announcement = turns.transcript.consume([ToolResult(output) for output in outputs], held)
        try:
            await turns.next(turns.transcript.request(), has_entries, announcement)
        except ApiError:
            if turns.has_spoken:
                raise
            # Over a limit, say. The client gets the calls, and is no worse off than without a cache.
            turns.transcript, turns.held = before, held
            break
    if seen:
        await cache.forget(person, ids(), seen)
    return await turns.finish()
