"""The settings of one model."""

import itertools
import json
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, date, datetime, time
from functools import cached_property
from typing import Annotated, Any, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, field_validator, model_validator

from hotpool_core.about import Capability
from hotpool_core.replicas import enables_lora
from hotpool_core.settings.access import Limits, Members
from hotpool_core.settings.clusters import Placements
from hotpool_core.settings.scaling import Replicas
from hotpool_core.settings.values import (
    Environment,
    Folder,
    HttpUrl,
    Interval,
    Misplaced,
    ModelName,
    Name,
    Section,
    Size,
    UrlPath,
    Word,
)

_AFTER_THE_ROOT = re.compile(r"(/v1)?(/(chat/completions|completions|embeddings|responses|models))?/*$")
_ROUTE = re.compile(r"(GET|POST|PUT|PATCH|DELETE)\s+((?:/(?:[\w.~:@+-]+|\{\w+\}))*/?)", re.IGNORECASE | re.ASCII)


class Server(Section):
    """An OpenAI-compatible server that already runs."""

    url: HttpUrl
    cluster: Name = "direct"
    api_key: SecretStr | None = None
    model: str | None = None
    health: UrlPath | None = None

    @field_validator("api_key")
    @classmethod
    def _fits_a_header(cls, key: SecretStr) -> SecretStr:
        text = key.get_secret_value().strip()  # a secret from a file often ends in a newline
        if not (text.isascii() and text.isprintable()):
            raise ValueError("must be one line of ASCII")
        return SecretStr(text)

    @model_validator(mode="after")
    def _one_credential(self) -> Self:
        if self.api_key and urlsplit(self.url).username is not None:
            raise Misplaced("give either this or a password in the URL, not both", "api_key")
        return self

    @property
    def root(self) -> str:
        """Its documentation may give the address of the server, of its API, or of one route."""
        parts = urlsplit(self.url)
        return parts._replace(path=_AFTER_THE_ROOT.sub("", parts.path, count=1)).geturl()


def _plain_url(given: Any) -> Any:
    return {"url": given} if isinstance(given, str) else given


class Adapter(Section):
    """A LoRA adapter. One with no path is known to the engine already, by its name here."""

    path: Folder | None = None
    paths: dict[Name, Folder] = {}  # by cluster
    revision: Word | None = None  # a label, to change when the files at the path do
    aliases: list[ModelName] = []
    allow: Members | None = None

    def path_on(self, cluster: str) -> str | None:
        return self.paths.get(cluster, self.path)


def _plain_path(given: Any) -> Any:
    return {"path": given} if isinstance(given, str) else given


def _route(text: str) -> str:
    if not (found := _ROUTE.fullmatch(text.strip())) or not found[2]:
        raise ValueError("must be a method and a path, such as `POST /segment` or `GET /results/{id}`")
    return f"{found[1].upper()} {found[2]}"


class Model(Section):
    aliases: list[ModelName] = []
    engine: Literal["vllm", "transformers"] = "vllm"
    executable: str | None = None
    command: list[str] = []
    path: str | None = None
    revision: str | None = None
    args: list[str] = []
    env: Environment = Field(default={}, repr=False)
    clusters: dict[Name, Placements] | None = None
    urls: list[Annotated[Server, BeforeValidator(_plain_url)]] = []
    replicas: Replicas = Replicas()
    sleep: bool | None = None
    weights_size: Size | None = None
    start_timeout: Interval = 3600
    stuck_after: Interval = 180
    allow: Members | None = None
    limits: Limits = Limits()
    share_prefix_cache: bool = False
    tool_cache: Literal["gateway", "engine"] = "gateway"
    draft_tokens: Annotated[int, Field(ge=0, le=64)] = 32
    adapters: dict[ModelName, Annotated[Adapter, BeforeValidator(_plain_path)]] | None = None
    capabilities: list[Capability] | None = None
    routes: list[Annotated[str, AfterValidator(_route)]] = []
    health: UrlPath | None = None
    retires: date | None = None
    successor: ModelName | None = None

    @model_validator(mode="after")
    def _one_way_to_start(self) -> Self:
        if self.command and "engine" in self.model_fields_set:
            raise Misplaced("give either `engine` or `command`, not both", "command")
        if self.command and not any("{port}" in word or "{socket}" in word for word in self.command + self.args):
            raise Misplaced('must say where to listen, with "{port}" or "{socket}" (in quotes)', "command")
        if self.tool_cache == "engine" and (self.command or self.engine != "vllm" or (self.urls and not self.clusters)):
            raise Misplaced("`engine` needs replicas that Hotpool starts with `engine: vllm`", "tool_cache")
        if self.sleep and self.engine != "vllm":
            raise Misplaced("needs vLLM, or a `command` that answers its `/sleep` and `/wake_up`", "sleep")
        return self

    @model_validator(mode="after")
    def _its_engine_has_them(self) -> Self:
        if self.adapters and (self.engine != "vllm" or self.routes):
            raise Misplaced("needs vLLM", "adapters")
        if self.routes and not (self.command or (self.urls and not self.clusters)):
            raise Misplaced("needs a `command` that starts the server, or its `urls`", "routes")
        if self.successor and not self.retires:
            raise Misplaced("needs `retires`, such as 2027-06-01", "successor")
        return self

    @cached_property
    def all_adapters(self) -> dict[str, Adapter]:
        """With those that vLLM is told to load itself, if an alias names them."""
        placed = (placement.args or [] for listed in (self.clusters or {}).values() for placement in listed)
        preloaded = {name for args in (self.command + self.args, *placed) for name in _preloaded(args)}
        return {name: Adapter() for name in self.aliases if name in preloaded} | (self.adapters or {})

    @property
    def own_aliases(self) -> list[str]:
        return [name for name in self.aliases if name not in self.all_adapters]

    @property
    def retires_at(self) -> float:
        """As that day begins, in UTC."""
        return datetime.combine(self.retires, time(), UTC).timestamp() if self.retires else math.inf

    def with_lora(self, args: list[str]) -> list[str]:
        needed = self.adapters is not None and self.engine == "vllm" and not self.command
        return [*args, "--enable-lora"] if needed and not enables_lora(args) else args

    def may_sleep(self, gpus: float) -> bool:
        """In a pool. By default vLLM does, where that frees a GPU."""
        return self.sleep if self.sleep is not None else bool(gpus) and self.engine == "vllm" and not self.command


def _preloaded(args: Sequence[str]) -> Iterator[str]:
    """The names in vLLM's `--lora-modules`. Each is written NAME=PATH, or as JSON."""
    for place, word in enumerate(args):
        option, _, attached = word.partition("=")
        if option.replace("_", "-") == "--lora-modules":
            for module in [attached] if attached else itertools.takewhile(lambda w: w[:1] != "-", args[place + 1 :]):
                with suppress(ValueError, KeyError):
                    yield json.loads(module)["name"] if module.startswith("{") else module.partition("=")[0]
