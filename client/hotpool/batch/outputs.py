"""Writes results as JSON Lines or CSV."""

import csv
import gzip
import io
import json
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any

from hotpool.batch.runs import OutputLine
from hotpool_core.errors import HotpoolError
from hotpool_core.replacing import replacing, require_replaceable
from hotpool_core.textfiles import as_text_cell

_COLUMNS = ("id", "answer", "finish_reason", "input_tokens", "output_tokens", "error")


def require_writable(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Before the night's work, not after it."""
    if path.suffix.lower() in (".xlsx", ".xls"):
        raise HotpoolError("Results are written as .csv, which a spreadsheet opens, or as .jsonl.")
    try:
        require_replaceable(path)
    except OSError as error:
        raise HotpoolError(f"Cannot write {path}: {error.strerror}. Give -o a file in a folder of yours.") from None
    if path.exists() and any(path.samefile(other) for other in inputs):
        raise HotpoolError(f"{path} is an input. Give -o another name.")


def write(results: Iterable[OutputLine], path: Path) -> tuple[int, int]:
    """Returns how many results are good, and how many failed."""
    name, counts = path.name.lower(), [0, 0]
    try:
        with ExitStack() as stack:
            file: Any = stack.enter_context(replacing(path))
            if name.endswith(".gz"):
                file = stack.enter_context(gzip.GzipFile(path.name, "wb", fileobj=file))
            table = _table(file, stack) if name.removesuffix(".gz").endswith(".csv") else None
            for result in results:
                counts[not result.ok] += 1
                if table:
                    table.writerow(as_text_cell(cell) if isinstance(cell, str) else cell for cell in _row(result))
                else:
                    file.write(result.text)
    except OSError as error:
        raise HotpoolError(f"Cannot write {path}: {error.strerror}. The results are still on the server.") from None
    return counts[0], counts[1]


def _table(file: IO[bytes], stack: ExitStack) -> Any:
    # Excel takes a file without the byte order mark for its local code page.
    table = csv.writer(stack.enter_context(io.TextIOWrapper(file, "utf-8-sig", "replace", newline="")))
    table.writerow(_COLUMNS)
    return table


def _row(result: OutputLine) -> list[Any]:
    line = json.loads(result.text)
    if not result.ok:
        return [result.custom_id, "", "", "", "", line["error"]["message"]]
    body = line["response"]["body"]
    usage = body.get("usage") or {}
    tokens = (
        usage.get("prompt_tokens", usage.get("input_tokens")),
        usage.get("completion_tokens", usage.get("output_tokens")),
    )
    answers, reason = _answers(body)
    answer = answers[0] if len(answers) == 1 else answers
    return [
        result.custom_id,
        answer if isinstance(answer, str) else json.dumps(answer, ensure_ascii=False),
        reason,
        *tokens,
        "",
    ]


def _answers(body: dict[str, Any]) -> tuple[list[Any], str | None]:
    """Each choice or embedding, in any dialect, and why the first one ended."""
    if choices := body.get("choices"):
        messages = [choice.get("message") or {"content": choice.get("text")} for choice in choices]
        return [m.get("content") or m.get("tool_calls") or "" for m in messages], choices[0].get("finish_reason")
    if "output" in body:
        parts = [part for item in body["output"] if item.get("type") == "message" for part in item.get("content") or ()]
        return ["".join(part.get("text") or "" for part in parts) or body["output"]], body.get("status")
    return [entry.get("embedding") for entry in body.get("data") or ()], None
