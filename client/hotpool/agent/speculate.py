"""`hotpool.speculate`."""

import math
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, overload

from hotpool.agent.frameworks import framework_of
from hotpool.agent.interception import Interceptor
from hotpool.agent.runs import Runs
from hotpool_core.errors import HotpoolError
from hotpool_core.settings.values import nearest
from hotpool_speculation.budget import Counts
from hotpool_speculation.calls import ToolKind
from hotpool_speculation.patterns import Patterns
from hotpool_speculation.speculator import KEEP_ALIVE


class _Speculated:
    runs: Runs

    @property
    def counts(self) -> Counts:
        return self.runs.counts

    def save(self, path: str | Path) -> None:
        """What has been learned, for `Patterns.load`."""
        self.runs.save(path)


class ToolList(_Speculated, list[Any]):
    pass


class ToolDict(_Speculated, dict[str, Any]):
    pass


@overload
def speculate(tools: Mapping[str, Any], *, read_only: Iterable[Any], **options: Any) -> ToolDict: ...


@overload
def speculate(tools: Iterable[Any], *, read_only: Iterable[Any], **options: Any) -> ToolList: ...


def speculate(  # type: ignore[misc]
    tools: Iterable[Any],
    *,
    read_only: Iterable[Any],
    pure: Iterable[Any] = (),
    patterns: Patterns | None = None,
    max_launches: float = 2,
    keep_alive: float = KEEP_ALIVE,
) -> ToolList | ToolDict:
    """The same tools, of which those in `read_only` are run ahead of time. Give it all of an agent's tools.

    They may be functions, or tools of LangChain's, pydantic-ai's or the Agents SDK's, in a list or by name. `read_only`
    and `pure` have tools or their names, and mean what they do for a `Toolbox`. Any other tool counts as a write.
    """
    if not isinstance(patterns, Patterns | None):
        raise HotpoolError("`patterns` takes what `hotpool.Patterns.load(file)` returns.")
    for option, value, least in (("max_launches", max_launches, 1), ("keep_alive", keep_alive, 0)):
        if not (isinstance(value, int | float) and least <= value < math.inf):
            raise HotpoolError(f"`{option}` must be a number, {least} or more.")
    named = list(tools.items()) if isinstance(tools, Mapping) else [(_name_of(tool), tool) for tool in tools]
    if len(by_name := dict(named)) < len(named):
        raise HotpoolError("Two of the tools have the same name.")
    reads, pures = _names(read_only, by_name), _names(pure, by_name)
    if reads & pures:
        raise HotpoolError(f"{', '.join(sorted(reads & pures))} cannot be both `read_only` and `pure`.")
    runs, wrapped = Runs(patterns or Patterns(), max_launches, keep_alive), ToolDict()
    for name, tool in named:
        kind = ToolKind.READ if name in reads else ToolKind.PURE if name in pures else ToolKind.WRITE
        runs.tools[name] = Interceptor(name, kind, runs.submit)
        wrapped[name] = _intercepted(tool, runs.tools[name])
    result = wrapped if isinstance(tools, Mapping) else ToolList(wrapped.values())
    result.runs = runs
    return result


def _name_of(tool: Any) -> str:
    if not (name := getattr(tool, "name" if framework_of(tool) else "__name__", None)):
        raise _not_a_tool(tool)
    return str(name)


def _names(given: Iterable[Any], tools: Mapping[str, Any]) -> set[str]:
    names = set()
    for each in [given] if isinstance(given, str) else given:
        found = [] if isinstance(each, str) else [name for name, tool in tools.items() if each == tool]
        if not found and (name := each if isinstance(each, str) else _name_of(each)) not in tools:
            raise HotpoolError(f"`{name}` is not among the tools. {nearest(name, tools)}".strip())
        names.update(found or [name])
    return names


def _intercepted(tool: Any, interceptor: Interceptor) -> Any:
    if not (framework := framework_of(tool)):
        if not callable(tool) or isinstance(tool, type):
            raise _not_a_tool(tool)
        return interceptor.wrap(tool)
    if interceptor.kind is ToolKind.READ and framework.is_guarded(tool):
        raise HotpoolError(
            f"`{interceptor.name}` needs an approval or a check, which a guess would skip. Make it `pure`."
        )
    return framework.intercepted(tool, interceptor)


def _not_a_tool(thing: object) -> HotpoolError:
    return HotpoolError(
        f"Hotpool cannot see the calls of a {type(thing).__name__}. If it changes nothing that the other tools read, "
        "give it to the agent beside them. For a function without a name, pass the tools as a dictionary."
    )
