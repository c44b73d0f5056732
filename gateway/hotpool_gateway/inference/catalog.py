"""The models by name and alias."""

import difflib
from collections.abc import Mapping
from dataclasses import dataclass

from hotpool_core.errors import ApiError
from hotpool_core.settings import Model, Settings
from hotpool_gateway.upstreams.pool import Pool


@dataclass(frozen=True, slots=True)
class Listing:
    name: str
    settings: Model
    pool: Pool
    clusters: frozenset[str]


class Catalog:
    def __init__(self, settings: Settings, pools: Mapping[str, Pool]) -> None:
        self.models = [
            Listing(name, model, pools[name], frozenset([*settings.placements(name), *(s.cluster for s in model.urls)]))
            for name, model in settings.models.items()
        ]
        self._by_name = {name: model for model in self.models for name in (model.name, *model.settings.aliases)}

    def find(self, name: str) -> Listing:
        if model := self._by_name.get(name):
            return model
        name = name[:200]
        close = _close_names(name, list(self._by_name))
        hint = f"Did you mean {' or '.join(f'`{other}`' for other in close)}? " if close else ""
        message = f"The model `{name}` does not exist. {hint}GET /v1/models lists them."
        raise ApiError(404, message, param="model", code="model_not_found")


def _close_names(name: str, known: list[str]) -> list[str]:
    """People misspell a name, or leave out its organisation or its suffix."""
    lowered = {other.lower(): other for other in known}
    misspelt = difflib.get_close_matches(name.lower(), lowered)
    shortened = [other for other in lowered if len(name) > 2 and name.lower() in other]
    return [lowered[other] for other in dict.fromkeys(misspelt + shortened)][:3]
