"""`hotpool keys -c FILE`: the keys in a deployment's database, whether or not its server runs."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, TypeVar

from pydantic import ValidationError

from hotpool.cli.operator.event_loop import run
from hotpool_core.errors import HotpoolError
from hotpool_core.settings import load
from hotpool_core.settings.values import nearest
from hotpool_gateway.identity.keys import Keys, ServiceKeyRequest
from hotpool_gateway.process import deployment

T = TypeVar("T")


class StoredKeys:
    def __init__(self, config: Path) -> None:
        self._settings = load(config)

    def create(self, fields: dict[str, Any]) -> str:
        names = self._settings.names | {name: name for name in self._settings.agents}
        try:
            request = ServiceKeyRequest(**fields)
            request.models = request.models and [names[model] for model in request.models]
        except ValidationError as invalid:
            problem = invalid.errors()[0]
            raise HotpoolError(f"The key's `{problem['loc'][0]}` is not valid: {problem['msg']}.") from None
        except KeyError as unknown:
            raise HotpoolError(f"There is no model {unknown}. {nearest(unknown.args[0], names)}") from None
        if request.project and request.project not in self._settings.projects:
            hint = nearest(request.project, self._settings.projects)
            raise HotpoolError(f"There is no project `{request.project}`. {hint}".strip())
        return self._with_store(lambda store: store.create_for_service(request)).key

    def rows(self) -> list[dict[str, Any]]:
        return [key.model_dump() for key in self._with_store(lambda store: store.find())]

    def revoke(self, key_id: str) -> None:
        self._with_store(lambda store: store.end(key_id), any_release=True)  # as after restoring an older backup

    def _with_store(self, work: Callable[[Keys], Awaitable[T]], *, any_release: bool = False) -> T:
        async def main() -> T:
            async with deployment.opened(self._settings, any_release=any_release) as database:
                return await work(Keys(database, self._settings.auth.max_key_life))

        return run(main())
