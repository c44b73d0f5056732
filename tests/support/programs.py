"""What a test needs beyond Hotpool's own environment. Only a slow test may need anything."""

import os
import shutil
from pathlib import Path

import pytest

# Every Unix has these, and job scripts are written in them.
BASICS = (
    *("bash", "cat", "chmod", "cp", "date", "dirname", "echo", "env", "false", "find", "grep", "head", "id", "ls"),
    *("mkdir", "mv", "rm", "sed", "sh", "sleep", "tail", "tee", "tr", "true", "uname"),
)

quick_test = None  # the one that is running, if any


def hide_all_but_the_basics(folder):
    """From this process and its children, so that a program which was never required is not found either."""
    for program in BASICS:
        Path(folder, program).symlink_to(shutil.which(program))
    os.environ["PATH"] = str(folder)


def missing(reason):
    """Skip the test; in CI, where everything is installed, fail it."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(program, *folders):
    _refuse_a_quick_test(program)
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(program, path=path) or missing(f"{program} is not installed")


def require_engine(recipe):
    _refuse_a_quick_test(recipe.name)
    if not recipe.installed:
        missing(f"{recipe.name} is not installed; `make engines` installs it")


def _refuse_a_quick_test(need):
    if quick_test:
        pytest.fail(f"{quick_test} needs {need}, so give it `@pytest.mark.slow`", pytrace=False)
