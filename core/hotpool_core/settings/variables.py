"""What a `$` means in a settings file: `${NAME}` is the gateway's variable, and `$NAME` in an `env` is the node's."""

import re
from collections.abc import Iterator, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from hotpool_core.environment import NodeValue

Location = tuple[str | int, ...]

_DOLLAR = re.compile(
    r"""\$(?P<escaped>\$)?(?:
        \{(?P<name>\w+)(?:(?P<operator>:?[-?])(?P<word>[^{}]*))?\}
      | (?P<unknown>\{[\s{]*[A-Za-z_]\w*)
      | (?P<bare>[A-Za-z_][A-Za-z0-9_]*)
      | \(
    )""",
    re.VERBOSE,
)
# A password may hold a `$` anywhere. So outside a path, a word of its own counts if it has a variable's usual name.
_VARIABLE_WORD = re.compile(r"""(?<![A-Za-z0-9$])\$\$?([A-Z][A-Z0-9_]+|[a-z]+_[a-z_]+)(?![^\s/:.,;@$"'=)-])""")
# So does a name in capitals after an option's letter, with an underscore or before a slash; and a whole value.
_VARIABLE_IN_A_WORD = re.compile(r"(?<=-[A-Za-z])\$\$?[A-Z]{2}|\$\$?[A-Z][A-Z0-9]+(_[A-Z]|/)|^\$\$?[A-Za-z_]\w*$")
_PATH = re.compile(r"(~|\.\.?|\$\$?[A-Za-z_]\w*|\$\{[^}]*\})?/")
_SHELL = r"sh\s+(-\S+\s+)*-[a-z]*c\s"


class Syntax(Enum):
    PLAIN = auto()
    ENV = auto()  # may name the node's variables
    FOREIGN = auto()  # a prompt, say: any `$` that is not one of our forms is its own
    SHELL = auto()  # and so are `${NAME:-word}` and the like


class _OfTheNode(NamedTuple):
    name: str


def syntax_at(location: Location, text: str, words_before: Sequence[str]) -> Syntax:
    if location[:1] == ("models",) and location[2:3] == ("clusters",):  # a placement, alone or in a list
        location = tuple(part for part in location if isinstance(part, str))
    match location:
        case ("clusters" | "models", _, "env", _) | ("models", _, "clusters", _, "env", _):
            return Syntax.ENV
        case ("agents", _, "instructions"):
            return Syntax.FOREIGN
        case ("clusters", _, key, *_) | ("models", _, "clusters", _, key, *_) | ("models", _, key, *_):
            script = re.search(_SHELL, text) or re.search(f"{_SHELL}$", " ".join([*words_before, ""]))
            if key == "setup" or "worker_init" in location or (script and key in ("command", "container")):
                return Syntax.SHELL
            return Syntax.FOREIGN if key == "user_endpoint_config" else Syntax.PLAIN
    return Syntax.PLAIN


def substituted(text: str, syntax: Syntax, environ: Mapping[str, str]) -> str:
    """What a variable holds is never looked at again. A `ValueError` names the variable, but shows no other text."""
    parts = list(_parts(text, syntax, environ))
    if all(isinstance(part, str) for part in parts):
        return "".join(map(str, parts))
    return NodeValue("".join(p.replace("$", "$$") if isinstance(p, str) else f"${{{p.name}}}" for p in parts))


def _parts(text: str, syntax: Syntax, environ: Mapping[str, str]) -> Iterator[str | _OfTheNode]:
    end = 0
    for found in _DOLLAR.finditer(text):
        yield text[end : found.start()]
        end = found.end()
        if not _is_ours(found, syntax):
            yield found[0]
        elif found["escaped"]:
            yield found[0][1:]
        elif found["name"]:
            yield from _of_the_gateway(found, syntax, environ)
        elif found["bare"] and syntax is Syntax.ENV:
            yield _OfTheNode(found["bare"])
        else:
            raise ValueError(_refusal(found))
    yield text[end:]


def _is_ours(found: re.Match[str], syntax: Syntax) -> bool:
    text = found.string
    if found["name"] or found["unknown"]:
        known = found["name"] and not (syntax is Syntax.SHELL and found["operator"])
        return bool(found["escaped"] or known) or syntax in (Syntax.PLAIN, Syntax.ENV)
    if syntax in (Syntax.FOREIGN, Syntax.SHELL):
        return False
    if _PATH.match(text) or _VARIABLE_WORD.match(text) or _VARIABLE_IN_A_WORD.match(text, found.start()):
        return True
    return bool(_VARIABLE_WORD.match(text, found.start())) if found["bare"] else not found.start() and text[-1] == ")"


def _of_the_gateway(found: re.Match[str], syntax: Syntax, environ: Mapping[str, str]) -> Iterator[str | _OfTheNode]:
    name, operator = found["name"], found["operator"] or ""
    if name in environ and (environ[name] or ":" not in operator):
        yield environ[name]
    elif "-" in operator:
        yield from _parts(found["word"], syntax, environ)
    else:
        problem = f"the variable {name} is {'empty' if name in environ else 'not set'}"
        if operator:
            raise ValueError(f"{problem}: {found['word']}" if found["word"] else problem)
        other = f"${name} for the node's variable" if syntax is Syntax.ENV else f"$${{{name}}}"
        raise ValueError(f"{problem}. Export it, or write {other}")


def _refusal(found: re.Match[str]) -> str:
    if name := found["bare"]:
        return (
            f"${name} is not filled in here: only `env` and `setup` can use a node's variables. "
            f"Write ${{{name}}} for the gateway's variable, or $${name} for the text"
        )
    if found["unknown"]:
        return (
            f"`{found[0]}…` is not a form that Hotpool knows. "
            "Write ${NAME}, ${NAME:-default} or ${NAME:?message}; or $${ for the text"
        )
    return "Hotpool runs no command for `$(…)`. Put its output in a variable, or write $$( for the text"
