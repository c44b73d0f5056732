"""Reads requests, or records from which to make them: CSV, JSON Lines or plain text."""

import glob
import itertools
import json
import random
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from openai.types.chat.completion_create_params import CompletionCreateParamsBase

from hotpool.batch.template import USUAL_COLUMNS, WANTED_WITHOUT_TEMPLATE, Template
from hotpool_core.batch_format import ENDPOINTS, as_id, parse_object, parse_request, repeated
from hotpool_core.errors import HotpoolError
from hotpool_core.tables import Table, column_key
from hotpool_core.textfiles import BadFile, naming, read_lines

CHAT, COMPLETIONS, EMBEDDINGS, RESPONSES = ENDPOINTS
_CHAT_FIELDS = CompletionCreateParamsBase.__annotations__.keys() - {"metadata"}
_ABOUT_THE_RECORD = ("id", "custom_id", "metadata")


@dataclass(frozen=True)
class Options:
    model: str | None = None
    endpoint: str | None = None
    template: str | None = None
    system: str | None = None
    id_column: str | None = None
    fields: Mapping[str, Any] = field(default_factory=dict)  # for every body
    encoding: str | None = None
    max_tokens: int | None = None


class InputLine(NamedTuple):
    path: Path
    line: int
    custom_id: str
    endpoint: str
    model: str
    body: dict[str, Any]

    def encode(self) -> bytes:
        request = {"custom_id": self.custom_id, "method": "POST", "url": self.endpoint}
        return msgspec.json.encode(request | {"body": self.body | {"model": self.model}}) + b"\n"


def expand(patterns: Iterable[str]) -> list[Path]:
    """For patterns that were quoted, or typed in a shell that expands none."""
    paths: list[Path] = []
    for pattern in patterns:
        literal = Path(pattern).expanduser()
        matches = [literal] if literal.exists() else sorted(map(Path, glob.glob(str(literal), recursive=True)))  # noqa: PTH207
        if not (files := [path for path in matches if not path.is_dir()]):
            raise HotpoolError(f"No file matches {pattern}.")
        paths += files
    return list(dict.fromkeys(paths))


def read_items(paths: Sequence[Path], options: Options) -> Iterator[InputLine]:
    first_use: dict[str, tuple[Path, int]] = {}
    numbers, endpoint = itertools.count(1), options.endpoint
    for path in paths:
        with naming(path):
            for item in _Source(path, options, numbers):
                endpoint = endpoint or item.endpoint
                if item.endpoint != endpoint or endpoint not in ENDPOINTS:
                    wanted = endpoint if endpoint in ENDPOINTS else f"one of {', '.join(ENDPOINTS)}"
                    raise BadFile(f"`url` is `{item.endpoint[:100]}`, and must be {wanted}.", item.line)
                if (first := first_use.setdefault(item.custom_id, (path, item.line))) != (path, item.line):
                    where = f"line {first[1]}" + (f" of {first[0]}" if first[0] != path else "")
                    raise BadFile(str(repeated(item.custom_id, where)), item.line)
                yield item
    if not first_use:
        raise HotpoolError(f"There are no records in {', '.join(map(str, paths[:5]))}.")


def sample(items: Iterable[InputLine], count: int) -> list[InputLine]:
    """The same ones each time, in their order."""
    draw, chosen = random.Random(0), list[tuple[int, InputLine]]()
    for index, item in enumerate(items):
        if index < count:
            chosen.append((index, item))
        elif (place := draw.randrange(index + 1)) < count:
            chosen[place] = (index, item)
    return [item for _, item in sorted(chosen, key=lambda pair: pair[0])]


class _Source:
    def __init__(self, path: Path, options: Options, numbers: Iterator[int]) -> None:
        self._path = path
        self._options = options
        self._numbers = numbers
        self._template = Template(options.template)
        self._id_column = options.id_column and column_key(options.id_column)
        usual = () if self._template.places else USUAL_COLUMNS
        self._used_columns = [*self._template.columns, *usual, self._id_column or "custom_id"]
        self._line: int | None = None

    def __iter__(self) -> Iterator[InputLine]:
        lines = read_lines(self._path, self._options.encoding)
        start = [*itertools.islice(lines, 100)]
        read = self._reader(next((line.strip() for line in start if line.strip()), ""))
        try:
            yield from read(itertools.chain(start, lines))
        except BadFile as error:
            error.line = error.line or self._line
            raise

    def _reader(self, first_line: str) -> Callable[[Iterator[str]], Iterator[InputLine]]:
        """By the suffix. But a pipe has none, and Excel saves JSON Lines as .csv and a table as "Unicode Text"."""
        suffix = Path(self._path.name.lower().removesuffix(".gz")).suffix
        if suffix in (".jsonl", ".ndjson", ".json") or first_line.startswith(('{"', '{ "', '[{"', '"{')):
            return self._json
        if suffix in (".tsv", ".tab"):
            return partial(self._table, delimiter="\t")
        has_header = "\t" in first_line and self._template.fits(list(map(column_key, first_line.split("\t"))))
        needs_columns = self._id_column or set(self._template.columns) - {"text"}
        return self._table if suffix == ".csv" or has_header or needs_columns else self._text

    def _json(self, lines: Iterator[str]) -> Iterator[InputLine]:
        options = self._options
        for self._line, line in enumerate(lines, 1):
            if not line.strip():
                continue
            fields = parse_object(line)
            if (
                options.template is None
                and "body" in fields
                and not fields.keys().isdisjoint(("custom_id", "url", "method"))
            ):
                request = parse_request(line)
                endpoint = request.url or options.endpoint or CHAT
                yield self._item(request.custom_id, endpoint, options.model or request.model, request.body)
            else:
                try:
                    written = {name: msgspec.json.decode(raw) for name, raw in fields.items()}
                except (msgspec.DecodeError, RecursionError) as error:
                    raise BadFile(f"This line cannot be read: {error}.") from None
                yield self._from_object(written)

    def _table(self, lines: Iterator[str], delimiter: str = ",") -> Iterator[InputLine]:
        ids = [self._id_column] if self._id_column else []
        wanted = ", ".join(f"`{name}`" for name in [*self._template.columns, *ids])
        if not self._template.columns:
            wanted = f"{wanted} and {WANTED_WITHOUT_TEMPLATE}" if wanted else WANTED_WITHOUT_TEMPLATE
        table = Table(
            lines,
            lambda columns: self._template.fits(columns) and set(ids) <= set(columns),
            wanted,
            delimiter,
        )
        table.require_once(*self._used_columns)
        for self._line, row in table:
            yield self._from_record(row)

    def _text(self, lines: Iterable[str]) -> Iterator[InputLine]:
        for self._line, line in enumerate(lines, 1):
            if line.strip():
                yield self._from_record({"text": line.rstrip("\r\n")})

    def _from_object(self, written: Mapping[str, Any]) -> InputLine:
        options, keys = self._options, {name: column_key(name) for name in written}
        record = {keys[name]: value for name, value in written.items()}
        if len(record) < len(written):
            for column in self._used_columns:
                if len(names := [f"`{name}`" for name in written if keys[name] == column]) > 1:
                    raise BadFile(f"This record has {' and '.join(names)}, which are the same column. Rename one.")
        is_chat = options.endpoint in (None, CHAT) and isinstance(record.get("messages"), list)
        if not is_chat or options.template is not None:
            return self._from_record(record)
        body = {
            key if key in _CHAT_FIELDS else name: written[name]
            for name, key in keys.items()
            if key in _CHAT_FIELDS or key not in (*_ABOUT_THE_RECORD, self._id_column)
        }
        return self._item(self._id_of(record), CHAT, options.model or str(record.get("model") or ""), body)

    def _id_of(self, record: Mapping[str, Any]) -> str:
        number = next(self._numbers)
        given = record.get(self._id_column) if self._id_column else record.get("custom_id", number)
        return as_id(given.strip() if isinstance(given, str) else given, self._options.id_column or "id")

    def _from_record(self, record: Mapping[str, Any]) -> InputLine:
        options, endpoint, custom_id = self._options, self._options.endpoint or CHAT, self._id_of(record)
        if not (prompt := self._template.fill(record)).strip():
            raise BadFile("This record's prompt is empty.")
        bodies: dict[str, dict[str, Any]] = {
            CHAT: {"messages": [{"role": "user", "content": prompt}]},
            COMPLETIONS: {"prompt": prompt},
            EMBEDDINGS: {"input": prompt},
            RESPONSES: {"input": prompt},
        }
        return self._item(custom_id, endpoint, options.model, bodies[endpoint])

    def _item(self, custom_id: str, endpoint: str, model: str | None, body: Mapping[str, Any]) -> InputLine:
        if not model:
            raise BadFile("No model is named. Give --model; `hotpool models` lists them.")
        options, body = self._options, {**body, **self._options.fields}
        if options.max_tokens and endpoint != EMBEDDINGS:
            body.pop("max_completion_tokens", None)
            body["max_output_tokens" if endpoint == RESPONSES else "max_tokens"] = options.max_tokens
        if options.system and endpoint == RESPONSES:
            body["instructions"] = options.system
        elif options.system:
            if not isinstance(messages := json.loads(msgspec.json.encode(body.get("messages"))), list):
                raise BadFile("--system is for chats and responses. Put its text in --template.")
            body["messages"] = [{"role": "system", "content": options.system}, *messages]
        return InputLine(self._path, self._line or 0, custom_id, endpoint, model, body)
