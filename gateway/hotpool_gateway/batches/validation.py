"""Checks a batch's input, and rewrites it as `lines`: the model, the id and the body of one request on each."""

import asyncio
from collections import Counter
from contextlib import closing
from functools import cache, partial
from pathlib import Path

import msgspec

from hotpool_core.batch_format import BadLine, SeenIds, parse_request
from hotpool_core.settings.values import nearest
from hotpool_core.textfiles import BadFile, read_lines
from hotpool_gateway.batches.apart import as_that_process, in_a_process
from hotpool_gateway.batches.disk import AtomicFile

_SMALL, _FEW = 128 << 10, 1000  # bytes and lines
_MOST_BLANK = 1_100_000  # beyond two for each request. A spreadsheet may save all its empty rows
_MOST_ERRORS = 100
_OF_THE_WHOLE_FILE = ("json_array", "pretty_json", "too_large")


class BatchError(msgspec.Struct):
    code: str
    message: str
    line: int | None = None
    param: str | None = None


class Rules(msgspec.Struct):
    folder: str
    endpoint: str
    models: dict[str, str]  # those that the owner may use, by name and alias
    refusals: dict[str, BatchError]  # likewise, for those that have retired or do not serve the endpoint
    max_lines: int
    max_size: int
    max_line: int


class Validated(msgspec.Struct):
    lines: dict[str, int]  # by model
    errors: list[BatchError]
    size: int  # unpacked


async def validate(rules: Rules, processes: asyncio.Semaphore) -> Validated:
    """Raises `OSError` if the gateway is at fault."""
    with (Path(rules.folder) / "input").open("rb") as file:
        start = file.read(_SMALL)
    if len(start) < _SMALL and start.count(b"\n") + start.count(b"\r") < _FEW and not start.startswith(b"\x1f\x8b"):
        return await asyncio.to_thread(_check, rules)
    async with processes:
        return await in_a_process(__name__, rules, Validated)


def _check(rules: Rules) -> Validated:
    folder, errors = Path(rules.folder), list[BatchError]()
    with AtomicFile(folder / "lines") as output, closing(_Checker(rules, output)) as checker:
        try:
            for number, line in enumerate(read_lines(folder / "input", longest=rules.max_line), 1):
                try:
                    checker.add(number, line)
                except BadLine as bad:
                    errors.append(BatchError(bad.code, f"Line {number}: {bad}", number, bad.param))
                    if bad.code in _OF_THE_WHOLE_FILE or len(errors) == _MOST_ERRORS:
                        break
        except BadFile as bad:
            errors.append(
                BatchError("invalid_file_format", f"Line {bad.line}: {bad}" if bad.line else str(bad), bad.line)
            )
        if not errors and not checker.lines:
            errors.append(BatchError("empty_file", "The file has no requests."))
        if not errors:
            output.finish()
        return Validated(checker.lines, errors, output.size)


class _Checker:
    def __init__(self, rules: Rules, output: AtomicFile) -> None:
        self.lines: Counter[str] = Counter()
        self._rules = rules
        self._output = output
        self._count = self._size = 0
        self._nearest = cache(partial(nearest, known=rules.models))
        self._ids = SeenIds()

    def add(self, number: int, line: str) -> None:
        rules = self._rules
        self._size += len(line)
        self._count += bool(line.strip())
        if self._count > rules.max_lines or self._size > rules.max_size:
            limits = f"{rules.max_lines:,} lines or {rules.max_size:,} bytes"
            raise BadLine(
                "too_large", f"The file is over {limits}, or over your quota. `hotpool batch run` splits files."
            )
        if not line.strip():
            if number > 3 * self._count + _MOST_BLANK:
                raise BadLine("too_large", f"The file has over {_MOST_BLANK:,} blank lines. Remove them.")
            return
        request = parse_request(line)
        self._ids.add(request.custom_id, f"line {number}")
        if request.url not in (None, rules.endpoint):
            problem = f"`url` is `{str(request.url)[:100]}`, but the batch is for {rules.endpoint}."
            raise BadLine("invalid_url", problem, "url")
        if not request.model:
            raise BadLine("missing_model", "`body.model` is required.", "body.model")
        if refusal := rules.refusals.get(request.model):
            raise BadLine(refusal.code, refusal.message, "body.model")
        if not (model := rules.models.get(request.model)):
            name = request.model[:200]
            raise BadLine("model_not_found", f"You may use no model `{name}`. {self._nearest(name)}", "body.model")
        self.lines[model] += 1
        body = msgspec.json.encode(request.body | {"model": model})
        self._output.write(b"%b\t%b\t%b\n" % (model.encode(), msgspec.json.encode(request.custom_id), body))

    def close(self) -> None:
        self._ids.close()


if __name__ == "__main__":
    as_that_process(_check, Rules)
