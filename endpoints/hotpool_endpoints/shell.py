"""Writing shell text in which values stay values."""

import shlex
from collections.abc import Mapping


def exports(env: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in env.items())
