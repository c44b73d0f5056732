"""What admins have set while the service runs: draining clusters, maintenance, and overrides of the settings."""

import json
from collections import defaultdict
from collections.abc import Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import sqlalchemy as sa
from pydantic import TypeAdapter

from hotpool_core.settings.clusters import Window
from hotpool_core.settings.scaling import Reservation
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.facts import facts

_DRAINING, _MAINTENANCE, _OVERRIDE, _SIZE = "draining cluster ", "maintenance of ", "override ", "size "
_ALL = facts.select().where(sa.or_(*map(facts.c.key.startswith, (_DRAINING, _MAINTENANCE, _OVERRIDE, _SIZE))))
_WINDOWS = TypeAdapter(list[Window])
_RESERVATIONS = TypeAdapter(list[Reservation])


class Overridden(NamedTuple):
    draining: frozenset[str]
    overrides: dict[str, dict[str, Any]]  # by model and setting
    maintenance: Mapping[str, list[Window]]  # by cluster
    sizes: dict[str, dict[str, int]]  # by cluster and setting


class OverrideStore:
    """Each change commits together with its entry in the audit log."""

    def __init__(self, database: Database) -> None:
        self._database = database

    async def read(self) -> Overridden:
        draining, maintenance, overrides = set(), {}, defaultdict[str, dict[str, Any]](dict)
        sizes = defaultdict[str, dict[str, int]](dict)
        for key, value in await self._database.read(_ALL):
            if key.startswith(_DRAINING):
                draining.add(key.removeprefix(_DRAINING))
            elif key.startswith(_MAINTENANCE):
                maintenance[key.removeprefix(_MAINTENANCE)] = _WINDOWS.validate_python(json.loads(value))
            elif key.startswith(_SIZE):
                _, setting, cluster = key.split(" ", 2)
                sizes[cluster][setting] = int(value)
            else:
                setting, model = key.removeprefix(_OVERRIDE).split(" ", 1)
                overrides[model][setting] = _parse(setting, value)
        return Overridden(frozenset(draining), dict(overrides), maintenance, dict(sizes))

    async def set_draining(self, cluster: str, entry: sa.Insert, *, draining: bool) -> None:
        await self._set({_DRAINING + cluster: "yes" if draining else None}, entry)

    async def set_maintenance(self, cluster: str, windows: list[Window], entry: sa.Insert) -> None:
        await self._set({_MAINTENANCE + cluster: _WINDOWS.dump_json(windows).decode() if windows else None}, entry)

    async def override(self, model: str, values: Mapping[str, Any], entry: sa.Insert) -> None:
        """The values are JSON's. None gives a setting back to the file."""
        texts = {f"{_OVERRIDE}{name} {model}": None if v is None else json.dumps(v) for name, v in values.items()}
        await self._set(texts, entry)

    async def resize(self, cluster: str, values: Mapping[str, int | None], entry: sa.Insert) -> None:
        await self._set(
            {f"{_SIZE}{name} {cluster}": None if v is None else str(v) for name, v in values.items()}, entry
        )

    async def _set(self, values: Mapping[str, str | None], entry: sa.Insert) -> None:
        async with self._database.write() as connection:
            for key, value in values.items():
                insert = self._database.upsert(facts).values(key=key, value=value)
                upsert = insert.on_conflict_do_update(index_elements=["key"], set_={"value": value})
                await connection.execute(facts.delete().where(facts.c.key == key) if value is None else upsert)
            await connection.execute(entry)


@lru_cache(maxsize=4096)
def _parse(setting: str, text: str) -> Any:
    return _RESERVATIONS.validate_python(json.loads(text)) if setting == "reservations" else json.loads(text)
