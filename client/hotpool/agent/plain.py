"""A plain or async function as a tool of `run_agent`'s."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import pydantic
from pydantic.json_schema import GenerateJsonSchema

from hotpool.agent.frameworks import Described
from hotpool.agent.signature import AGENTS_CONTEXT, Signature
from hotpool.agent.threads import in_own_thread
from hotpool_core.errors import HotpoolError
from hotpool_speculation.speculator import ToolFailed


def described_function(function: Callable[..., Any], name: str) -> Described:
    signature = Signature(function, name, for_a_schema=True)
    for parameter, kind in signature.contexts.items():
        if kind != AGENTS_CONTEXT:
            advice = "Keep your framework's loop, and wrap its tools with `hotpool.speculate`."
            raise HotpoolError(f"A toolbox has no {kind} for the `{parameter}` of `{name}`. {advice}")

    async def run(arguments: dict[str, Any], context: Any) -> Any:
        try:
            given = signature.typed(arguments, with_defaults=True)
        except pydantic.ValidationError as invalid:
            problems = (f"`{'.'.join(map(str, error['loc']))}`: {error['msg']}" for error in invalid.errors())
            raise ToolFailed(f"wrong arguments. {'; '.join(problems)}.") from None
        call_it = partial(function, **given, **{each: context or _empty_context() for each in signature.contexts})
        result = call_it() if inspect.iscoroutinefunction(function) else await in_own_thread(call_it)
        return await result if inspect.isawaitable(result) else result

    return Described(inspect.getdoc(function) or "", signature.model.model_json_schema(schema_generator=_Untitled), run)


def _empty_context() -> Any:
    from agents import RunContextWrapper

    return RunContextWrapper(None)


class _Untitled(GenerateJsonSchema):
    """Titles only repeat the names, at the cost of tokens."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate(self, schema: Any, mode: Any = "validation") -> dict[str, Any]:
        return {key: value for key, value in super().generate(schema, mode).items() if key != "title"}
