import os
import shutil

import pytest


def missing(reason):
    """Skip the test; in CI, where everything is installed, fail it."""
    (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)(reason)


def require(program, *folders):
    path = os.pathsep.join([*map(str, folders), os.environ["PATH"], "/usr/sbin"])
    return shutil.which(program, path=path) or missing(f"{program} is not installed")


def require_engine(recipe):
    if not recipe.installed:
        missing(f"{recipe.name} is not installed; `make engines` installs it")
