"""Writes a run's files, each within the service's limits, and counts what is in them."""

import hashlib
import re
from collections.abc import Callable, Iterable
from contextlib import ExitStack, closing
from pathlib import Path, PurePath
from typing import IO

import msgspec

from hotpool.batch.inputs import Item, printable
from hotpool.batch.options import Options
from hotpool.batch.records import Unanswerable
from hotpool.batch.requests import EMBEDDINGS, Request
from hotpool.batch.rows import RowsWriter
from hotpool_core.batch_format import BatchLimits
from hotpool_core.errors import HotpoolError

UNSENT = "records that fail without being sent"  # a remark
Report = Callable[[str], None]

_BYTES_PER_TOKEN, _TOKENS_PER_IMAGE = 4, 1000
_IMAGE = re.compile(rb'"data:image/[^"]*"')
_PROMPT_FIELDS = ("messages", "input", "prompt", "instructions", "tools")
_MOST_MODELS, _MOST_PARTS = 100, 200


class NothingToRetry(HotpoolError):
    pass


class Load(msgspec.Struct):
    """What a run asks of one model. Tokens are estimated from the size of the text."""

    first: str  # where it is first named
    requests: int = 0
    input_tokens: int = 0
    output_tokens: int | None = 0  # at most; None if an answer has no limit
    sizes: dict[int, int] = {}  # how many requests need about so much of its context window


class Plan(msgspec.Struct):
    name: str = ""
    endpoint: str = ""
    parts: list[str] = []  # files of requests
    rows: str | None = None  # the file of `rows.py`
    digest: str = ""  # of all those
    records: int = 0
    loads: dict[str, Load] = {}
    remarks: dict[str, tuple[int, str]] = {}  # of how many records each holds, and the first of them


def write_plan(
    items: Iterable[Item], options: Options | None, folder: Path, limits: BatchLimits, report: Report
) -> Plan:
    """A retry has no `options`, since its rows are those of the first run."""
    plan, most = Plan(), min(limits.max_line_size, limits.max_file_size)
    with closing(_Parts(plan, folder, limits)) as parts, closing(RowsWriter(options or Options())) as rows:
        for item in items:
            if len(item.line) > most:
                failure = Unanswerable(f"This request is too long for the service, which takes {most:,} bytes.")
                item = Item(item.record, item.custom_id, failure=failure)
            plan.name, plan.records = plan.name or printable(PurePath(item.record.file).name), plan.records + 1
            if item.request:
                plan.endpoint = item.request.endpoint
                parts.add(item.line)
                _count(plan, item, item.request)
            else:
                _remark(plan, UNSENT, f"{item.record.place}: {item.failure}")
            if item.record.remark:
                _remark(plan, item.record.remark, item.record.place)
            rows.add(item)
            if options and options.keep and rows.size > limits.max_file_size:
                raise _too_much_kept(limits)
            if plan.records % 1000 == 0 or not item.record.row:
                report(f"{plan.records:,} records read")
        if not (plan.parts or options):
            raise NothingToRetry("It has no lines to retry: none that was sent has failed.")
        if not plan.parts:
            why = "".join(f" The first of {count:,}: {first}" for count, first in plan.remarks.values())
            raise HotpoolError(f"The input has no records{' that can be sent' if why else ''}.{why}")
        if options and rows.finish(path := folder / f"{parts.stem}.rows.gz"):
            if path.stat().st_size > limits.max_file_size:
                raise _too_much_kept(limits)
            plan.rows = path.name
            with path.open("rb") as file:
                hashlib.file_digest(file, lambda: parts.digest)
        plan.digest = parts.digest.hexdigest()
    return plan


def _too_much_kept(limits: BatchLimits) -> HotpoolError:
    return HotpoolError(f"The kept columns are over {limits.max_file_size:,} bytes, compressed. Keep fewer.")


def _remark(plan: Plan, what: str, first: str) -> None:
    count, first = plan.remarks.get(what, (0, printable(first)))
    plan.remarks[what] = count + 1, first


def _count(plan: Plan, item: Item, request: Request) -> None:
    if not (load := plan.loads.get(request.model)):
        if len(plan.loads) == _MOST_MODELS:
            raise HotpoolError(f"The input names over {_MOST_MODELS} models. Give --model.")
        load = plan.loads[request.model] = Load(printable(item.record.place))
    prompt = msgspec.json.encode([request.body[name] for name in _PROMPT_FIELDS if name in request.body])
    prompt, images = _IMAGE.subn(b"", prompt)
    tokens = len(prompt) // _BYTES_PER_TOKEN + images * _TOKENS_PER_IMAGE
    answer = 0 if request.endpoint == EMBEDDINGS else request.max_tokens
    load.requests += 1
    load.input_tokens += tokens
    load.output_tokens = None if answer is None or load.output_tokens is None else load.output_tokens + answer
    size = tokens + max(0, answer or 0)
    size = round(size, 2 - len(str(size)))
    load.sizes[size] = load.sizes.get(size, 0) + 1


class _Parts:
    def __init__(self, plan: Plan, folder: Path, limits: BatchLimits) -> None:
        self.digest = hashlib.sha256()
        self._plan = plan
        self._folder = folder
        self._limits = limits
        self._open = ExitStack()
        self._file: IO[bytes] | None = None
        self._lines = self._size = self._total = 0

    @property
    def stem(self) -> str:
        return re.sub(r"[^\w-]+", "_", self._plan.name.partition(".")[0])[:50] or "input"

    def add(self, line: bytes) -> None:
        limits, names = self._limits, self._plan.parts
        self._total += len(line)
        if 2 * self._total > limits.quota_left:
            raise HotpoolError(
                f"The requests need more than the {limits.quota_left:,} bytes that are left of your quota, "
                "in which they count twice while they run. "
                "Run fewer at a time, or make room: `hotpool files list` and `hotpool files delete`."
            )
        if not self._file or self._lines == limits.max_lines or self._size + len(line) > limits.max_file_size:
            if len(names) == _MOST_PARTS:
                raise HotpoolError(
                    f"The requests fill over {_MOST_PARTS} of the service's batches. Run fewer at a time."
                )
            self._open.close()
            names.append(f"{self.stem}.{len(names) + 1}.jsonl")
            self._file, self._lines, self._size = self._open.enter_context((self._folder / names[-1]).open("wb")), 0, 0
        self._file.write(line)
        self.digest.update(line)
        self._lines, self._size = self._lines + 1, self._size + len(line)

    def close(self) -> None:
        self._open.close()
