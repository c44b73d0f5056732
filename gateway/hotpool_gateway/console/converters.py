"""The formats of tables are the client's. The console has them read and written in processes of their own."""

import asyncio
import shutil
import tempfile
from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import msgspec

from hotpool_core.errors import ApiError, unavailable
from hotpool_gateway.http.children import python_child

_AT_ONCE, _EACH, _PATIENCE = 2, 2, 180


class Converters:
    def __init__(self) -> None:
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._open = Counter[str]()

    @asynccontextmanager
    async def folder(self, person: str) -> AsyncIterator[Path]:
        """For one conversion's files."""
        if self._open[person] >= _EACH:
            raise ApiError(429, "Your other tables are still being read or written. Wait for them.")
        self._open[person] += 1
        folder = tempfile.mkdtemp(prefix="hotpool-table-")
        try:
            yield Path(folder)
        finally:
            self._open -= Counter([person])
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))

    async def run(self, action: str, folder: Path, name: str, **more: Any) -> dict[str, Any]:
        order = msgspec.json.encode({"action": action, "folder": str(folder), "name": name, **more})
        try:
            async with (
                asyncio.timeout(_PATIENCE),
                self._turns,
                python_child("hotpool.batch.converter", order) as output,
            ):
                answer = await output.read()
        except TimeoutError:
            message = f"The table took over {_PATIENCE} s. Try again, or use `hotpool batch run`."
            raise unavailable(message, code="table_timeout") from None
        if not answer:
            raise ApiError(500, "The table could not be converted. The gateway's log says why.")
        if "error" in (reply := msgspec.json.decode(answer)):
            raise ApiError(400, reply["error"])
        return dict(reply["result"])
