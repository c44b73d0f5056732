"""Shell lines that try a job's `setup`, and look for what the job would run, without loading anything."""

import shlex
from collections.abc import Iterable

from hotpool_core.environment import needed_for
from hotpool_core.replicas import Assignment
from hotpool_core.settings import Cluster
from hotpool_endpoints.engines.install import ENGINE_VENVS
from hotpool_endpoints.job_script import hotpool_program
from hotpool_endpoints.shell import exports

_START = """fail() { echo "$1" >&2; exit 1; }
trap 'fail "In \\`setup\\`, this failed with status $?: $BASH_COMMAND"' ERR"""
# `hotpool engines install` leaves an engine where the node agent finds it, though it is not on the path.
_CACHED = 'test -e "${{HOTPOOL_CACHE:-${{XDG_CACHE_HOME:-$HOME/.cache}}/hotpool}}/engines/{}/.complete"'


def rehearsed(setup: str, cluster: Cluster, assignments: Iterable[Assignment]) -> str:
    """A `setup` that ends the shell, saying why, where the real job would fail."""
    hotpool = _require(_is_found(hotpool_program(cluster)[0]), "`hotpool` was not found. Run `hotpool site install`.")
    return "\n".join([_START, setup, "trap - ERR", hotpool, *dict.fromkeys(map(_finds_its_engine, assignments))])


def _finds_its_engine(assignment: Assignment) -> str:
    program = next(iter(assignment.command), None) or assignment.executable or assignment.engine
    advice = "Check `command`." if assignment.command else "Set `executable`, or run `hotpool site install`."
    if container := shlex.join(assignment.container):
        tests = _require(f"{container} /bin/sh -c :", f"The `container` does not start: {container}")
        found = f"{container} /bin/sh -c {shlex.quote(_is_found(program))}"
        tests += "\n" + _require(found, f"`{program}` was not found in the `container`.")
    else:
        cached = (_CACHED.format(spec.name) for spec in ENGINE_VENVS.values() if spec.program == program)
        found = " || ".join([_is_found(program), *(() if assignment.command else cached)])
        tests = _require(found, f"`{program}` was not found. {advice}")
    return f"({exports(needed_for(['PATH'], assignment.environment))}{tests}) || exit"


def _is_found(program: str) -> str:
    return f"command -v {shlex.quote(program)} >/dev/null"


def _require(test: str, otherwise: str) -> str:
    return f"{test} || fail {shlex.quote(otherwise)}"
