"""A run's results in input order, joined with its retries' and its rows, and judged.

It works from batches and their files alone, so it runs the same here and on a cluster.
"""

import heapq
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from itertools import groupby
from typing import Any, NamedTuple

import msgspec
from openai.types import Batch

from hotpool.batch.inputs import Item
from hotpool.batch.labels import RETRIES, ROWS, label, run_of
from hotpool.batch.records import Column, Record
from hotpool.batch.requests import EMBEDDINGS, Request
from hotpool.batch.rows import Layout, Row, read_rows
from hotpool.batch.schema import BadAnswer, Schema
from hotpool_core.batch_format import index_of, parse_request
from hotpool_core.errors import HotpoolError
from hotpool_core.textfiles import lines_of
from hotpool_speculation.calls import text_of

Opener = Callable[[str], AbstractContextManager[Any]]  # gives a file's bytes by its id, or raises `FileGone`

CUT = "answer_cut"
_ENDS_BY_LENGTH = ("length", "incomplete", "max_tokens")
_MORE_ROOM, _LEAST_ROOM = 4, 1024  # for the retry of a cut answer
_COUNTS = [Column("finish_reason", "text"), Column("input_tokens", "integer"), Column("output_tokens", "integer")]


class FileGone(HotpoolError):
    def __init__(self, file_id: str) -> None:
        super().__init__(f"The batch's file {file_id} has expired, or was deleted.")


class Result(NamedTuple):
    custom_id: str
    kept: list[Any]
    answer: list[Any]  # a cell for each of its columns
    finish_reason: str | None
    input_tokens: int | None
    output_tokens: int | None
    error: dict[str, Any] | None
    line: bytes  # in OpenAI's format; empty if the record was never sent
    provenance: str | None = None

    @property
    def was_cut(self) -> bool:
        return self.finish_reason in _ENDS_BY_LENGTH


class _Line(NamedTuple):
    number: int
    custom_id: str
    text: bytes


class _Head(msgspec.Struct):
    id: str
    custom_id: str


class Results:
    def __init__(self, batches: Sequence[Batch], open_file: Opener, layout: Layout, rows: Iterator[Row] | None) -> None:
        in_order = sorted(batches, key=lambda batch: (run_of(batch), batch.id))  # ids sort by age
        retries = [batch for batch in in_order if label(batch, RETRIES)]
        first = [batch for batch in in_order if not label(batch, RETRIES)]
        self._runs = list(filter(None, [first, *(list(parts) for _, parts in groupby(retries, run_of))]))
        self._open = open_file
        self._layout = layout
        self._rows = rows
        self._schema = None if layout.schema is None else Schema(layout.schema)
        plain = Column("answer", ["number"] if batches[0].endpoint == EMBEDDINGS else "text")
        self._answer = self._schema.columns if self._schema else [plain]
        self.is_table = bool(layout.kept or self._schema)
        self.lacks_rows = rows is None and any(label(batch, ROWS) for batch in batches)

    @classmethod
    @contextmanager
    def of(cls, batches: Sequence[Batch], open_file: Opener) -> Iterator["Results"]:
        """Those of `batches` that retry none follow one another, the oldest first. The results can be read once."""
        with ExitStack() as stack:
            layout, rows = Layout(), None
            if file_id := next(filter(None, (label(batch, ROWS) for batch in batches)), None):
                with suppress(FileGone):
                    layout, rows = read_rows(stack.enter_context(open_file(file_id)))
            yield cls(batches, open_file, layout, rows)

    def columns(self, beside: Sequence[str] = ()) -> list[Column]:
        """A kept column keeps its name, as does one that they will stand `beside`. Any other gives way."""
        taken = {name.casefold() for name in (*beside, *(column.name for column in self._layout.kept))}

        def named_apart(column: Column) -> Column:
            while column.name.casefold() in taken:
                column = column._replace(name=f"result_{column.name}")
            taken.add(column.name.casefold())
            return column

        answer = list(map(named_apart, self._answer))
        first = [] if self._layout.id_is_kept else [named_apart(Column("id", "text"))]
        return [*first, *self._layout.kept, *answer, *map(named_apart, [*_COUNTS, Column("error", "text")])]

    def cells_of(self, result: Result) -> list[Any]:
        first = [] if self._layout.id_is_kept else [result.custom_id]
        counts = result.finish_reason, result.input_tokens, result.output_tokens
        return [*first, *result.kept, *result.answer, *counts, result.error and result.error["message"]]

    def __iter__(self) -> Iterator[Result]:
        """Of a run that has not ended, those so far."""
        lines = self._lines(len(self._runs) - 1)
        if self._rows is None:
            yield from (self._judged(line, [], is_structured=False) for line in lines)
            return
        line = next(lines, None)
        for row in self._rows:
            if row.error:
                yield Result(row.custom_id, row.kept, [None] * len(self._answer), None, None, None, row.error, b"")
            elif line and line.custom_id in (row.custom_id, ""):  # a line that the gateway has lost may have no id
                yield self._judged(line._replace(custom_id=row.custom_id), row.kept, is_structured=row.is_structured)
                line = next(lines, None)
        if line:
            raise HotpoolError(
                f"The result `{line.custom_id[:100]}` is not among the run's records. Write each run to its own file."
            )

    def to_retry(self, max_tokens: int | None, window: int | None) -> Iterator[Item]:
        """The requests that failed in the last run. One whose answer was cut gets more room, within the `window`."""
        for part in self._runs[-1]:
            if not any(self._judged(line, [], is_structured=True).error for line in self._lines_of(part)):
                continue  # so its input may have been deleted
            with self._open(part.input_file_id) as file:
                texts = filter(str.strip, lines_of(file))
                for line, text in zip(self._lines_of(part), texts, strict=True):
                    sent = parse_request(text)
                    request = Request(sent.custom_id, part.endpoint, sent.model or "", sent.body)
                    if not (result := self._judged(line, [], is_structured=request.is_structured)).error:
                        continue
                    if max_tokens and part.endpoint != EMBEDDINGS:
                        request = request.with_max_tokens(max_tokens)
                    elif result.was_cut:
                        request = request.with_max_tokens(_more_room(result, window))
                    record = Record("retry", f"id {request.custom_id}", {})
                    yield Item(record, request.custom_id, request, request.encode())

    def _lines(self, run: int) -> Iterator[_Line]:
        """A retry's take the place of those that it retried."""
        own = (line for part in self._runs[run] for line in self._lines_of(part))
        if not run:
            yield from own
            return
        newer = next(own, None)
        for line in self._lines(run - 1):
            if newer and newer.custom_id == line.custom_id:
                yield newer
                newer = next(own, None)
            else:
                yield line

    def _lines_of(self, part: Batch) -> Iterator[_Line]:
        return heapq.merge(*map(self._read, filter(None, (part.output_file_id, part.error_file_id))))

    def _read(self, file_id: str) -> Iterator[_Line]:
        with self._open(file_id) as file:
            for text in file:
                head = msgspec.json.decode(text, type=_Head)
                yield _Line(index_of(head.id), head.custom_id, text)

    def _judged(self, line: _Line, kept: list[Any], *, is_structured: bool) -> Result:
        whole, nothing = json.loads(line.text), [None] * len(self._answer)
        if whole.get("error"):
            return Result(line.custom_id, kept, nothing, None, None, None, whole["error"], line.text)
        body, error = whole["response"]["body"], None
        usage, (answers, reason) = body.get("usage") or {}, _answers(body)
        given = usage.get("prompt_tokens", usage.get("input_tokens"))
        made = usage.get("completion_tokens", usage.get("output_tokens"))
        cells = [answers[0] if len(answers) == 1 else answers]
        if is_structured and reason in _ENDS_BY_LENGTH:
            error = {"code": CUT, "message": f"The answer was cut after {made} tokens. A retry gives it more."}
        elif self._schema:
            try:
                cells = self._schema.cells_of(answers[0] if answers else "")
            except BadAnswer as bad:
                error = {"code": "schema_broken", "message": str(bad)}
        text = json.dumps(whole | {"error": error}).encode() + b"\n" if error else line.text
        shown, provenance = nothing if error and self._schema else cells, whole["response"].get("provenance")
        return Result(line.custom_id, kept, shown, reason, given, made, error, text, provenance)


def _more_room(result: Result, window: int | None) -> int:
    had = result.output_tokens or 0
    wanted = max(_MORE_ROOM * had, _LEAST_ROOM)
    return max(had, 1, min(wanted, window - (result.input_tokens or 0))) if window else wanted


def _answers(body: dict[str, Any]) -> tuple[list[Any], str | None]:
    """Each choice or embedding, in any dialect, and why the first one ended."""
    if choices := body.get("choices"):
        messages = [choice.get("message") or {"content": choice.get("text")} for choice in choices]
        return [m.get("content") or m.get("tool_calls") or "" for m in messages], choices[0].get("finish_reason")
    if body.get("type") == "message":
        return [text_of(body["content"]) or body["content"]], body.get("stop_reason")
    if "output" in body:
        parts = [part for item in body["output"] if item.get("type") == "message" for part in item.get("content") or ()]
        return ["".join(part.get("text") or "" for part in parts) or body["output"]], body.get("status")
    return [entry.get("embedding") for entry in body.get("data") or ()], None
