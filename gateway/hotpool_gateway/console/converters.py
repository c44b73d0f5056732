"""The formats of tables are the client's. The console has them read and written in processes of their own."""

import asyncio
import shutil
import tempfile
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from hotpool_core.calendar import HOUR
from hotpool_core.errors import ApiError, unavailable
from hotpool_core.tasks import Chores, wait_for
from hotpool_gateway.http.children import python_child

_AT_ONCE, _LONGEST_WAIT, _LONGEST_WORK = 2, 30, 180


class Converters:
    def __init__(self, deployment: str) -> None:
        self._prefix = f"hotpool-table-{deployment}-"
        self._turns = asyncio.Semaphore(_AT_ONCE)
        self._people: set[str] = set()

    def chores(self) -> Chores:
        return [(600, lambda: asyncio.to_thread(self._sweep))]

    @asynccontextmanager
    async def folder(self, person: str) -> AsyncIterator[Path]:
        """For one conversion's files."""
        if person in self._people:
            raise ApiError(429, "Another table of yours is still being read or written. Try again shortly.")
        folder = tempfile.mkdtemp(prefix=self._prefix)
        self._people.add(person)
        try:
            yield Path(folder)
        finally:
            self._people.remove(person)
            await asyncio.shield(asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True))

    async def run(self, action: str, folder: Path, name: str, **more: Any) -> dict[str, Any]:
        order = {"action": action, "folder": str(folder), "name": name, "seconds": _LONGEST_WORK, **more}
        try:
            await wait_for(self._turns.acquire(), _LONGEST_WAIT)
        except TimeoutError:
            raise unavailable("Other people's tables are being read. Try again shortly.", code="tables_busy") from None
        try:
            async with python_child("hotpool.batch.converter", msgspec.json.encode(order)) as output:
                answer = await output.readline()
        except ValueError:  # the line is too long
            raise ApiError(413, "Its rows are too long for the console. Use `hotpool batch run`.") from None
        finally:
            self._turns.release()
        if not answer:
            message = f"The table took over {_LONGEST_WORK} s, or could not be converted. Try `hotpool batch run`."
            raise ApiError(400, message)
        if "error" in (reply := msgspec.json.decode(answer)):
            raise ApiError(400, reply["error"])
        return dict(reply["result"])

    def _sweep(self) -> None:
        """What a gateway that was killed has left."""
        for folder in Path(tempfile.gettempdir()).glob(f"{self._prefix}*"):
            with suppress(OSError):
                if time.time() - folder.lstat().st_mtime > HOUR:
                    shutil.rmtree(folder)
