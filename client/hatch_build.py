"""Adds the packages that lie outside this folder. An sdist has its own copies, which a fixed path would not find."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class SharedPackages(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        here = Path(self.root)
        for folder in ("core", "speculation"):
            if not (here / (package := f"hotpool_{folder}")).exists():
                build_data["force_include"][str(here.parent / folder / package)] = package
