"""A run: one batch, or several that share an input too large for one. Its id is that of its first."""

import heapq
import itertools
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, cast

import msgspec
import openai
from openai.types import Batch

from hotpool.batch.inputs import InputLine
from hotpool_core.batch_format import index_of, parse_request
from hotpool_core.errors import HotpoolError
from hotpool_core.textfiles import read_lines

_ENDED = ("completed", "failed", "expired", "cancelled")
# In each batch's metadata.
_RUN, _PART, _RETRIES = "hotpool_run", "hotpool_part", "hotpool_retries"


class _Head(msgspec.Struct):
    id: str
    custom_id: str
    error: Any = None


@dataclass(frozen=True)
class OutputLine:
    index: int
    custom_id: str
    ok: bool
    text: bytes


class Run:
    def __init__(self, client: openai.OpenAI, parts: list[Batch]) -> None:
        self._client = client
        self.parts = parts
        self.id = parts[0].id

    @classmethod
    def find(cls, client: openai.OpenAI, batch_id: str) -> "Run":
        """By the id of any of its parts."""
        first = client.batches.retrieve(batch_id)
        if run := _label(first, _RUN):
            first = client.batches.retrieve(run)
        if not _label(first, _PART):
            return cls(client, [first])
        newer = itertools.takewhile(lambda batch: batch.id != first.id, client.batches.list(limit=100))
        return cls(client, [first, *reversed([batch for batch in newer if _label(batch, _RUN) == first.id])])

    @classmethod
    def newest(cls, client: openai.OpenAI, limit: int) -> Iterator["Run"]:
        later: dict[str, list[Batch]] = {}
        for batch in client.batches.list(limit=100):
            if run := _label(batch, _RUN):
                later.setdefault(run, []).insert(0, batch)
            else:
                yield cls(client, [batch, *later.pop(batch.id, [])])
                if not (limit := limit - 1):
                    return

    @classmethod
    def submit(
        cls,
        client: openai.OpenAI,
        items: Iterable[InputLine],
        window: str,
        report: Callable[[str], None],
        retries: str = "",
    ) -> "Run":
        """All of the input is read, and all of it uploaded, before any of it runs."""
        limits = cast(dict[str, int], client.get("/batch-limits", cast_to=object))
        with tempfile.TemporaryDirectory(prefix="hotpool-") as folder, ExitStack() as undo:
            endpoint, paths = _split(_with_known_models(client, items), Path(folder), limits, report)
            files, parts = [], list[Batch]()
            for number, path in enumerate(paths, 1):
                report(f"uploading part {number} of {len(paths)}")
                with path.open("rb") as file:
                    files.append(client.files.create(file=file, purpose="batch").id)
                undo.callback(_quietly, client.files.delete, files[-1])
            for number, file_id in enumerate(files, 1):
                labels = {
                    _RUN: parts[0].id if parts else "",
                    _PART: f"{number}/{len(files)}" if len(files) > 1 else "",
                    _RETRIES: retries,
                }
                options: dict[str, Any] = {"endpoint": endpoint, "completion_window": window}
                parts.append(
                    client.batches.create(
                        input_file_id=file_id, metadata={k: v for k, v in labels.items() if v}, **options
                    )
                )
                undo.callback(_quietly, client.batches.cancel, parts[-1].id)
            undo.pop_all()
        return cls(client, parts)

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
        return int(_label(self.parts[0], _PART).partition("/")[2] or 1)

    def count(self, name: str) -> int:
        return sum(getattr(part.request_counts, name, 0) for part in self.parts)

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

    def results(self) -> Iterator[OutputLine]:
        """In input order, good and failed. A retry's take the place of those that it retried."""
        own = (result for part in self.parts for result in self._results_of(part))
        if not (earlier := _label(self.parts[0], _RETRIES)):
            yield from own
            return
        newer = next(own, None)
        for result in Run.find(self._client, earlier).results():
            if newer and newer.custom_id == result.custom_id:
                yield newer
                newer = next(own, None)
            else:
                yield result

    def failed_items(self) -> Iterator[InputLine]:
        if len(self.parts) < self._parts_expected or not all(
            getattr(part.request_counts, "total", 0) for part in self.parts
        ):
            raise HotpoolError(
                f"A part of {self.id} never began, so a retry would leave records out. Submit them again."
            )
        for part in self.parts:
            if not part.error_file_id:
                continue
            with tempfile.TemporaryDirectory(prefix="hotpool-") as folder:
                with (path := Path(folder) / part.input_file_id).open("wb") as file:
                    self._download(part.input_file_id, file)
                failed = {result.index for result in self._read(part.error_file_id)}
                for index, line in enumerate(filter(str.strip, read_lines(path))):
                    if index in failed:
                        request = parse_request(line)
                        yield InputLine(
                            Path(part.input_file_id),
                            index + 1,
                            request.custom_id,
                            part.endpoint,
                            request.model or "",
                            request.body,
                        )

    def _results_of(self, part: Batch) -> Iterator[OutputLine]:
        files = map(self._read, filter(None, (part.output_file_id, part.error_file_id)))
        return heapq.merge(*files, key=lambda result: result.index)

    def _read(self, file_id: str) -> Iterator[OutputLine]:
        with tempfile.TemporaryFile() as file:
            self._download(file_id, file)
            file.seek(0)
            for text in file:
                head = msgspec.json.decode(text, type=_Head)
                yield OutputLine(index_of(head.id), head.custom_id, head.error is None, text)

    def _download(self, file_id: str, file: IO[bytes]) -> None:
        with self._client.files.with_streaming_response.content(file_id) as response:
            try:
                file.writelines(response.iter_bytes())
            except OSError:
                raise
            except Exception as error:  # the SDK passes on its HTTP library's own
                raise HotpoolError(f"The download of {file_id} was cut ({error}). Try again.") from None


def _label(batch: Batch, name: str) -> str:
    return (batch.metadata or {}).get(name, "")


def _quietly(undo: Callable[[str], object], what: str) -> None:
    with suppress(openai.APIError):
        undo(what)


def _with_known_models(client: openai.OpenAI, items: Iterable[InputLine]) -> Iterator[InputLine]:
    """Checked here, where the line in the user's own file is known."""
    known = set()
    for item in items:
        if item.model not in known:
            try:
                client.models.retrieve(item.model)
            except (openai.NotFoundError, openai.PermissionDeniedError) as error:
                reason = error.body.get("message") if isinstance(error.body, dict) else error.message
                raise HotpoolError(f"{item.path}, line {item.line}: {reason}") from None
            known.add(item.model)
        yield item


def _split(
    items: Iterable[InputLine], folder: Path, limits: dict[str, int], report: Callable[[str], None]
) -> tuple[str, list[Path]]:
    paths, endpoint, lines, size = list[Path](), "", 0, 0
    with ExitStack() as stack:
        for count, item in enumerate(items, 1):
            text, endpoint = item.encode(), item.endpoint
            if len(text) > (most := min(limits["max_line_size"], limits["max_file_size"])):
                raise HotpoolError(f"{item.path}, line {item.line}: This request is over the limit of {most:,} bytes.")
            if not paths or lines == limits["max_lines"] or size + len(text) > limits["max_file_size"]:
                stack.close()
                paths.append(folder / f"{item.path.name.partition('.')[0] or 'input'}.{len(paths) + 1}.jsonl")
                file, lines, size = stack.enter_context(paths[-1].open("wb")), 0, 0
            file.write(text)
            lines, size = lines + 1, size + len(text)
            if count % 5000 == 0:
                report(f"{count:,} records read")
    return endpoint, paths


def _may_stop(part: Batch) -> bool:
    """One that is writing its files does so only if they do not fit."""
    return part.status != "finalizing" or bool(part.errors)
