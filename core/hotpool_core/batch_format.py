"""OpenAI's batch input, read as leniently as is safe. The gateway and `hotpool batch` both use it."""

import re
import sqlite3
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec
from msgspec import Raw

from hotpool_core.textfiles import JSON_ARRAY, BadFile

ENDPOINTS = ("/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/responses")
HALF_A_CHARACTER = "This has half of a character, such as an emoji that was cut in two (`\\ud83d`)."
_LONGEST_ID = 512
_NOT_A_NUMBER = re.compile(r'": ?(NaN|-?Infinity) ?[,}]')  # as Python's `json` writes them
_fields: Callable[[Any], dict[str, Raw]] = msgspec.json.Decoder(dict[str, Raw]).decode


class BadLine(BadFile):
    def __init__(self, code: str, problem: str, param: str | None = None) -> None:
        super().__init__(problem)
        self.code = code
        self.param = param


class BatchLimits(msgspec.Struct):
    max_file_size: int
    max_lines: int
    max_line_size: int
    quota_left: int


class BatchRequest(NamedTuple):
    custom_id: str
    url: str | None
    model: str | None
    body: dict[str, Raw]  # each value as it was written


def parse_object(line: str) -> dict[str, Raw]:
    try:
        return _fields(line)
    except (msgspec.DecodeError, RecursionError) as error:
        text = line.strip()
        if text.startswith("["):
            raise BadLine("json_array", JSON_ARRAY) from None
        if text == "{":
            raise BadLine("pretty_json", "Each object must be on one line: `jq -c .` does that.") from None
        if text.startswith('"{'):
            problem = "This JSON is wrapped in quotes, as a spreadsheet saves it. Save the file as plain text."
        elif not text.startswith("{"):
            problem = "This line is not a JSON object."
        elif "surrogate" in str(error):
            problem = HALF_A_CHARACTER
        elif found := _NOT_A_NUMBER.search(text):
            problem = f"This line has {found[1]}, which JSON does not allow. Write null for a missing value."
        else:
            problem = f"This line is not valid JSON: {str(error).removeprefix('JSON is malformed: ')}."
        raise BadLine("invalid_json_line", problem) from None


def parse_request(line: str) -> BatchRequest:
    fields = parse_object(line)
    custom_id = as_id(_value(fields, "custom_id"), "custom_id")
    method, url = _value(fields, "method"), _value(fields, "url")
    if method is not None and str(method).strip().upper() != "POST":
        raise BadLine("invalid_method", "`method` must be POST.", "method")
    try:
        body = _fields(fields.get("body", b"null"))
    except msgspec.DecodeError:
        raise BadLine("missing_body", "`body` is required, and must be a JSON object.", "body") from None
    for name in ("stream", "stream_options"):
        body.pop(name, None)
    model = _value(body, "model")
    url = None if url is None else str(url).strip().rstrip("/")
    return BatchRequest(custom_id, url, model.strip() if isinstance(model, str) else None, body)


def as_id(value: Any, name: str) -> str:
    """A number is taken as its text, and 7.0, as a table library writes it, as 7."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | int | float) or not 0 < len(str(value)) <= _LONGEST_ID:
        raise BadLine("invalid_custom_id", f"`{name}` is required: text of up to {_LONGEST_ID} characters.", name)
    return str(value)


class SeenIds:
    """In a temporary database, which goes to disk as it grows."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE ids (id BLOB PRIMARY KEY, place TEXT) WITHOUT ROWID")

    def add(self, custom_id: str, place: str) -> None:
        """Raises `BadLine` for one that is not new."""
        key = custom_id.encode()
        if not self._database.execute("INSERT OR IGNORE INTO ids VALUES (?, ?)", (key, place)).rowcount:
            [(first,)] = self._database.execute("SELECT place FROM ids WHERE id = ?", (key,))
            raise BadLine("duplicate_custom_id", f"The id `{custom_id[:100]}` is already used on {first}.", "custom_id")

    def close(self) -> None:
        self._database.close()


def result_id(batch: str, index: int) -> str:
    return f"batch_req_{batch.removeprefix('batch_')}_{index}"


def index_of(result_id: str) -> int:
    """The place of a result's request in its batch."""
    return int(result_id.rpartition("_")[2])


def _value(fields: dict[str, Raw], name: str) -> Any:
    try:
        return msgspec.json.decode(fields.get(name, b"null"))
    except (msgspec.DecodeError, RecursionError):
        raise BadLine("invalid_json_line", f"`{name}` cannot be read.", name) from None
