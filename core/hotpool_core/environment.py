"""Values of `env` that name variables of the node, which only the node can fill in."""

from collections.abc import Iterable, Mapping
from string import Template

from hotpool_core.errors import HotpoolError


class NodeValue(str):
    """Text in `string.Template`'s syntax. Any other `str` in an `env` is used as it is, whatever it holds."""

    __slots__ = ()


class UnsetVariable(HotpoolError):
    """`env` names a variable that the node does not have."""


def variables_in(value: str) -> list[str]:
    return Template(value).get_identifiers() if isinstance(value, NodeValue) else []


def needed_for(names: Iterable[str], env: Mapping[str, str]) -> dict[str, str]:
    """These entries, and the earlier ones that they are made from."""
    needed = set(names)
    for name in reversed(list(env)):
        needed.update(variables_in(env[name]) if name in needed else ())
    return {name: value for name, value in env.items() if name in needed}


def filled(env: Mapping[str, str], around: Mapping[str, str]) -> dict[str, str]:
    """Each value sees those before it. One may add to a variable of its own name that is not set, as paths do."""
    done: dict[str, str] = {}
    for name, value in env.items():
        known = {name: "", **around, **done}
        for variable in variables_in(value):
            if variable != name and not known.get(variable):
                raise UnsetVariable(f"{variable} is not set here, but `env` needs it for {name}.")
        done[name] = Template(value).substitute(known) if isinstance(value, NodeValue) else value
    return done
