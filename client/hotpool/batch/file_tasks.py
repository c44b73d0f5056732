"""Asks the service to read or write a file on a cluster, where `on_cluster.py` then does what would be done here."""

import re
import time
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, cast

import openai

from hotpool.batch.plan import Report
from hotpool_core.errors import HotpoolError

# One letter before the colon is a drive, and digits around it are a time of day.
_ON_A_CLUSTER = re.compile(r"([A-Za-z0-9][\w.-]+)(?!(?<=\d\d):[0-5]\d(?!\d)):(.*)", re.DOTALL)
_ENDED = ("completed", "failed", "cancelled")


class Place(NamedTuple):
    cluster: str | None
    path: str

    @classmethod
    def of(cls, typed: str) -> "Place":
        found = _ON_A_CLUSTER.fullmatch(typed)
        return cls(found[1], found[2] or ".") if found and not Path(typed).exists() else cls(None, typed)

    def __str__(self) -> str:
        return f"{self.cluster}:{self.path}" if self.cluster else self.path


class FileTask:
    def __init__(self, client: openai.OpenAI, cluster: str, action: str, **order: Any) -> None:
        self._client = client
        body = {"cluster": cluster, "action": action, **order}
        self._state = cast(dict[str, Any], client.post("/file-tasks", body=body, cast_to=object))
        self._route = f"/file-tasks/{self._state['id']}"

    @property
    def files(self) -> dict[str, str]:
        """The ids of those that it has made, by their names."""
        return {file["filename"]: file["id"] for file in self._state["files"]}

    def wait(self, report: Report) -> Any:
        """Its result. It rides out a gateway's restart, or a laptop's sleep."""
        started = time.monotonic()
        while self._state["status"] not in _ENDED:
            time.sleep(min(2, 0.2 + (time.monotonic() - started) / 10))
            try:
                self._state = cast(dict[str, Any], self._client.get(self._route, cast_to=object))
                report(self._state["progress"])
            except (openai.APIConnectionError, openai.InternalServerError):
                report("the service does not answer; still trying")
        if self._state["status"] != "completed":
            raise HotpoolError(f"On {self._state['cluster']}: {self._state['error'] or 'It was cancelled.'}")
        return self._state["result"]

    def see_through(self, report: Report) -> Any:
        """As `wait`, but it ends with whoever waits for it."""
        try:
            return self.wait(report)
        except KeyboardInterrupt:
            with suppress(openai.APIError):
                self._client.post(f"{self._route}/cancel", cast_to=object)
            raise
