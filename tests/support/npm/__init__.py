"""The packages from npm that tests use. `make npm` installs them."""

import sys
from pathlib import Path

from tests.support.programs import missing

INSTALLED = Path(sys.prefix, "npm")


def package(name):
    folder = INSTALLED / "node_modules" / name
    return folder if folder.exists() else missing(f"{name} is not installed; `make npm` installs it")
