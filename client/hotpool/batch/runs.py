"""A run: one batch, or several that share an input too large for one. Its id is that of its first."""

import itertools
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import IO, Any

import openai
from openai.types import Batch

from hotpool.batch.labels import PART, RETRIES, RUN, label
from hotpool.batch.results import FileGone, Results
from hotpool_core.errors import HotpoolError

_ENDED = ("completed", "failed", "expired", "cancelled")


class Run:
    def __init__(self, client: openai.OpenAI, parts: list[Batch]) -> None:
        self._client = client
        self.parts = parts
        self.id = parts[0].id

    @classmethod
    def find(cls, client: openai.OpenAI, batch_id: str) -> "Run":
        """By the id of any of its parts."""
        first = client.batches.retrieve(batch_id)
        if run := label(first, RUN):
            first = client.batches.retrieve(run)
        if not label(first, PART):
            return cls(client, [first])
        newer = itertools.takewhile(lambda batch: batch.id != first.id, client.batches.list(limit=100))
        return cls(client, [first, *reversed([batch for batch in newer if label(batch, RUN) == first.id])])

    @classmethod
    def newest_first(cls, client: openai.OpenAI) -> Iterator["Run"]:
        later: dict[str, list[Batch]] = {}
        for batch in client.batches.list(limit=100):
            if run := label(batch, RUN):
                later.setdefault(run, []).insert(0, batch)
            else:
                yield cls(client, [batch, *later.pop(batch.id, [])])

    @classmethod
    def start(
        cls, client: openai.OpenAI, files: Sequence[str], endpoint: str, window: str, labels: Mapping[str, str]
    ) -> "Run":
        """All of its parts, or none."""
        parts = list[Batch]()
        options: dict[str, Any] = {"endpoint": endpoint, "completion_window": window}
        with ExitStack() as undo:
            for number, file_id in enumerate(files, 1):
                own = {RUN: parts[0].id if parts else "", PART: f"{number}/{len(files)}" if len(files) > 1 else ""}
                metadata = {name: value for name, value in (own | dict(labels)).items() if value}
                parts.append(client.batches.create(input_file_id=file_id, metadata=metadata, **options))
                undo.callback(quietly, client.batches.cancel, parts[-1].id)
            undo.pop_all()
        return cls(client, parts)

    def label(self, name: str) -> str:
        return label(self.parts[0], name)

    @property
    def ended(self) -> bool:
        return all(part.status in _ENDED for part in self.parts)

    @property
    def status(self) -> str:
        """That of a part that still runs, or else of one that did not complete."""
        return min((part.status for part in self.parts), key=lambda status: (status in _ENDED, status == "completed"))

    @property
    def problems(self) -> list[str]:
        found = [str(error.message) for part in self.parts if part.errors for error in part.errors.data or ()]
        expected = self._parts_expected
        return found + (
            [f"Only {len(self.parts)} of its {expected} parts were submitted."] if len(self.parts) < expected else []
        )

    @property
    def _parts_expected(self) -> int:
        return int(self.label(PART).partition("/")[2] or 1)

    def count(self, name: str) -> int:
        return sum(getattr(part.request_counts, name, 0) for part in self.parts)

    @property
    def done(self) -> int:
        return self.count("completed") + self.count("failed")

    def summary(self) -> dict[str, Any]:
        first = self.parts[0]
        return {
            "id": self.id,
            "status": self.status,
            "model": first.model,
            **{name: self.count(name) for name in ("total", "completed", "failed")},
            "tokens": sum(part.usage.total_tokens for part in self.parts if part.usage),
            "created_at": first.created_at,
            "expires_at": first.expires_at,
            "parts": [part.id for part in self.parts],
            "problems": self.problems,
        }

    def refresh(self) -> None:
        self.parts = [part if part.status in _ENDED else self._client.batches.retrieve(part.id) for part in self.parts]

    def cancel(self) -> None:
        if not (running := [part for part in self.parts if part.status not in _ENDED and _may_stop(part)]):
            raise HotpoolError(f"{self.id} cannot be cancelled: it is {self.status}.")
        for part in running:
            with suppress(openai.BadRequestError):  # it has just ended
                self._client.batches.cancel(part.id)
        self.refresh()

    @property
    def is_whole(self) -> bool:
        """Whether every part has begun."""
        began = (getattr(part.request_counts, "total", 0) for part in self.parts)
        return len(self.parts) == self._parts_expected and all(began)

    def with_earlier_tries(self) -> list[Batch]:
        earlier = self.label(RETRIES)
        return (Run.find(self._client, earlier).with_earlier_tries() if earlier else []) + self.parts

    def results(self) -> AbstractContextManager[Results]:
        return Results.of(self.with_earlier_tries(), self._downloaded)

    @contextmanager
    def _downloaded(self, file_id: str) -> Iterator[IO[bytes]]:
        with tempfile.TemporaryFile() as file:
            try:
                with self._client.files.with_streaming_response.content(file_id) as response:
                    file.writelines(response.iter_bytes())
            except openai.NotFoundError:
                raise FileGone(file_id) from None
            except (OSError, openai.APIError):
                raise
            except Exception as error:  # the SDK passes on its HTTP library's own
                raise HotpoolError(f"The download of {file_id} was cut ({error}). Try again.") from None
            file.seek(0)
            yield file


def quietly(undo: Callable[[str], object], what: str) -> None:
    with suppress(openai.APIError):
        undo(what)


def _may_stop(part: Batch) -> bool:
    """One that is writing its files does so only if they do not fit."""
    return part.status != "finalizing" or bool(part.errors)
