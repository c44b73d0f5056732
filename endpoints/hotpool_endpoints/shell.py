"""Writing shell text in which values stay values."""

import shlex
from collections.abc import Mapping
from string import Template

from hotpool_core.environment import variables_in


def exports(env: Mapping[str, str]) -> str:
    """Lines that do what `filled` does. A variable that is missing ends the shell."""
    return "".join(f"export {name}={_word(name, value)}\n" for name, value in env.items())


def _word(name: str, value: str) -> str:
    if not (variables := variables_in(value)):
        return shlex.quote(value)
    # The text stays in single quotes, which end only around each variable.
    unless_set = f":?is not set here, but env needs it for {name}"
    words = {variable: f"'\"${{{variable}{'-' if variable == name else unless_set}}}\"'" for variable in variables}
    return "'" + Template(value.replace("'", "'\\''")).substitute(words) + "'"
