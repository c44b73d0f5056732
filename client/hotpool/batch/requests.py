"""Turns a record into a request."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec
from openai.types.chat.completion_create_params import CompletionCreateParamsBase

from hotpool.batch.options import Options, Wanted, key_of
from hotpool.batch.records import Record, as_text
from hotpool.batch.schema import Schema
from hotpool_core.batch_format import ENDPOINTS, as_id, parse_request
from hotpool_core.errors import HotpoolError
from hotpool_core.textfiles import BadFile

CHAT, COMPLETIONS, EMBEDDINGS, RESPONSES = ENDPOINTS
_CHAT_FIELDS = CompletionCreateParamsBase.__annotations__.keys() - {"metadata"}
_ABOUT_THE_RECORD = ("id", "custom_id", "metadata")
_LONGEST_ANSWER = ("max_completion_tokens", "max_output_tokens", "max_tokens")


class Request(NamedTuple):
    custom_id: str
    endpoint: str
    model: str
    body: dict[str, Any]  # a value may still be the JSON that it was written as

    def encode(self) -> bytes:
        request = {"custom_id": self.custom_id, "method": "POST", "url": self.endpoint}
        return msgspec.json.encode(request | {"body": self.body | {"model": self.model}}) + b"\n"

    def get(self, name: str) -> Any:
        value = self.body.get(name)
        return json.loads(bytes(value)) if isinstance(value, msgspec.Raw) else value

    @property
    def max_tokens(self) -> int | None:
        return next((most for name in _LONGEST_ANSWER if isinstance(most := self.get(name), int)), None)

    @property
    def is_structured(self) -> bool:
        """Whether it asks for JSON, half of which is of no use."""
        shape = text.get("format") if isinstance(text := self.get("text"), dict) else self.get("response_format")
        return isinstance(shape, dict) and shape.get("type") in ("json_schema", "json_object")

    def with_max_tokens(self, most: int) -> "Request":
        body = {name: value for name, value in self.body.items() if name not in _LONGEST_ANSWER}
        return self._replace(body=body | {"max_output_tokens" if self.endpoint == RESPONSES else "max_tokens": most})


def endpoint_named(api: str) -> str:
    if (endpoint := CHAT if api == "chat" else f"/v1/{api.removeprefix('/v1/')}") not in ENDPOINTS:
        raise HotpoolError("The endpoint must be chat, completions, embeddings or responses.")
    return endpoint


class RequestMaker:
    """Its methods raise `BadFile` for what is wrong with one record, and `HotpoolError` for what is wrong with all."""

    def __init__(self, options: Options, wanted: Wanted) -> None:
        self._options = options
        self._wanted = wanted
        self._schema = None if options.schema is None else Schema(options.schema)
        self._endpoint = options.endpoint and endpoint_named(options.endpoint)
        if self._schema and options.fields.get("n", 1) != 1:
            raise HotpoolError("A row has room for one answer by a schema, so `n` must be 1.")

    def id_of(self, record: Record, number: int) -> str:
        column = "custom_id" if record.request else self._wanted.id or ("custom_id" if record.row else "path")
        if self._wanted.id and not record.request and column not in map(key_of, record.values):
            raise BadFile(f"This record has no `{self._options.id_column}`, for its id.")
        unless_given = None if self._wanted.id or record.request else number
        given = next((value for name, value in record.values.items() if key_of(name) == column), unless_given)
        if isinstance(given, str):
            given = given if record.request else given.strip()
        elif not isinstance(given, int | list | dict) and not (isinstance(given, float) and given.is_integer()):
            given = as_text(given)
        return as_id(given, "custom_id" if record.request else self._options.id_column or "id")

    def request_for(self, record: Record, custom_id: str) -> Request:
        options, endpoint = self._options, self._endpoint or CHAT
        if record.request:
            line = parse_request(record.request)
            return self._finished(line.custom_id, line.url or endpoint, line.model, line.body)
        values = self._by_column(record.values)
        if endpoint == CHAT and options.template is None and isinstance(values.get("messages"), list):
            return self._finished(custom_id, CHAT, str(values.get("model") or ""), self._chat_in(record.values))
        prompt = self._wanted.template.fill(values, beside_an_image=bool(record.image))
        if record.image:
            return self._finished(custom_id, endpoint, None, self._with_image(prompt, record.image))
        if not prompt.strip():
            raise BadFile("This record's prompt is empty.")
        if endpoint == CHAT:
            return self._finished(custom_id, CHAT, None, {"messages": [{"role": "user", "content": prompt}]})
        return self._finished(custom_id, endpoint, None, {"prompt" if endpoint == COMPLETIONS else "input": prompt})

    def _by_column(self, written: Mapping[str, Any]) -> dict[str, Any]:
        values = {key_of(name): value for name, value in written.items()}
        if len(values) < len(written):
            for column in filter(self._wanted.__contains__, values):
                if len(names := [f"`{name}`" for name in written if key_of(name) == column]) > 1:
                    raise BadFile(f"This record has {' and '.join(names)}, which are the same column. Rename one.")
        return values

    def _chat_in(self, written: Mapping[str, Any]) -> dict[str, Any]:
        body = {}
        for name, value in written.items():
            if (column := key_of(name)) in _CHAT_FIELDS:
                body[column] = value
            elif column not in (*_ABOUT_THE_RECORD, self._wanted.id) and not self._wanted.keeps(column):
                body[name] = value
        return body

    def _with_image(self, prompt: str, url: str) -> dict[str, Any]:
        if not (prompt or self._options.system or self._schema):
            raise HotpoolError("Say what to do with each image, in --template.")
        if self._endpoint == RESPONSES:
            parts = [
                {"type": "input_image", "image_url": url, "detail": "auto"},
                {"type": "input_text", "text": prompt},
            ]
            return {"input": [{"role": "user", "content": parts[: 1 + bool(prompt)]}]}
        if self._endpoint not in (None, CHAT):
            raise BadFile("An image can go only to the endpoints chat and responses.")
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": prompt}]
        return {"messages": [{"role": "user", "content": content[: 1 + bool(prompt)]}]}

    def _finished(self, custom_id: str, endpoint: str, own_model: str | None, body: Mapping[str, Any]) -> Request:
        options, schema = self._options, self._schema
        if not (model := options.model or own_model):
            raise HotpoolError("No model is named. Give --model; `hotpool models` lists them.")
        request = Request(custom_id, endpoint, model, {**body, **options.fields})
        if options.max_tokens and endpoint != EMBEDDINGS:
            request = request.with_max_tokens(options.max_tokens)
        if endpoint in (COMPLETIONS, EMBEDDINGS) and options.system:
            raise HotpoolError("--system is for chats and responses. Put its text in --template.")
        if options.system:
            _instruct(request, options.system, after_its_own=False)
        if schema and endpoint == EMBEDDINGS:
            raise HotpoolError("An embedding cannot follow a schema.")
        if schema and endpoint == RESPONSES:
            request.body["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema.json}}
        elif schema:
            request.body["response_format"] = response_format(schema)
        if schema and endpoint != COMPLETIONS:
            _instruct(request, schema.instruction, after_its_own=True)
        return request


def response_format(schema: Schema) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema.json}}


def _instruct(request: Request, text: str, *, after_its_own: bool) -> None:
    """It joins a system message that is there `after_its_own`, since some models take only one."""
    if request.endpoint == RESPONSES:
        own = request.get("instructions") if after_its_own else None
        request.body["instructions"] = f"{own}\n\n{text}" if own else text
        return
    if not isinstance(messages := request.get("messages"), list) or not messages:
        raise BadFile("This request has no `messages`.")
    first = messages[0] if isinstance(messages[0], dict) else {}
    if after_its_own and first.get("role") == "system" and isinstance(first.get("content"), str):
        text, messages = f"{first['content']}\n\n{text}", messages[1:]
    request.body["messages"] = [{"role": "system", "content": text}, *messages]
