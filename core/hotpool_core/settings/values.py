"""The kinds of value in a settings file, and the base of its sections."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)

from hotpool_core.addresses import is_http_url
from hotpool_core.environment import NodeValue

NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}"

_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86400}
_SPAN = re.compile(r"(\d+(?:\.\d+)?)\s*(ms|s|m|h|d)\s*")
# What the workload managers call our keys.
_THEIR_WORDS = {"partition": "queue", "time": "walltime", "mem": "memory", "gres": "gpus", "ngpus": "gpus"}
_BYTES = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}


class Misplaced(ValueError):
    """A problem found while checking a section, which belongs to the key at `path` inside it."""

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


def nearest(word: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or else all of them."""
    names = sorted(known)
    if close := difflib.get_close_matches(word, names, n=1):
        return f"Did you mean `{close[0]}`?"
    return f"Choose from: {', '.join(names)}." if names else "None is defined."


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", hide_input_in_errors=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return {} if given is None else given
        for key in given:
            if key not in cls.model_fields and _THEIR_WORDS.get(key) in cls.model_fields:
                raise Misplaced(f"unknown key. Here, use `{_THEIR_WORDS[key]}`", key)
            if key not in cls.model_fields:
                raise Misplaced(f"unknown key. {nearest(key, cls.model_fields)}", key)
        return {key: value for key, value in given.items() if value is not None}


def parse_duration(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text == "0":
        return 0
    if clock := re.fullmatch(r"(\d+):([0-5]\d):([0-5]\d)", text):
        return int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3])
    if slurm := re.fullmatch(r"(\d+)-([01]?\d|2[0-3])(?::([0-5]\d))?(?::([0-5]\d))?", text):
        return sum(int(n) * seconds for n, seconds in zip(slurm.groups("0"), (86400, 3600, 60, 1), strict=True))
    if not text or _SPAN.sub("", text):
        raise ValueError(f"`{text}` is not a duration. Write it with a unit, such as 90s, 10m, 2h or 7d")
    return sum(float(number) * _SECONDS[unit] for number, unit in _SPAN.findall(text))


def _parse_size(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    size = re.fullmatch(r"(\d+(?:\.\d+)?)\s*([kmgt]?)(?:i?b)?", value.strip().lower())
    if not size:
        raise ValueError(f"`{value}` is not a size. Write it like 512KB or 32MB")
    return int(float(size[1]) * _BYTES[size[2]])


def _http_url(url: str) -> str:
    if not is_http_url(url):
        raise ValueError("must be a URL that starts with http:// or https://")
    return url


def _origin(text: str) -> str:
    """As a browser writes it."""
    origin = text.lower().removesuffix("/")
    if origin != "*" and not re.fullmatch(r"https?://[^/?#@*\s]+", origin):
        raise ValueError('must be like https://notebooks.example.org, with no path, or "*" for every site')
    return origin.removesuffix(":443" if origin.startswith("https:") else ":80")


def _from_settings_folder(path: Path, info: ValidationInfo) -> Path:
    folder: Path = (info.context or {}).get("folder") or Path.cwd()
    try:
        return folder / path.expanduser()
    except RuntimeError:
        raise ValueError(f"there is no home folder `{path.parts[0]}`") from None


def _keeping_node_values(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    return value if isinstance(value, NodeValue) else validate(value)


def _matching(pattern: str, rule: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(rule)
        return text

    return AfterValidator(check)


Duration = Annotated[float, BeforeValidator(parse_duration), Field(ge=0, allow_inf_nan=False)]
Interval = Annotated[float, BeforeValidator(parse_duration), Field(gt=0)]
Size = Annotated[int, BeforeValidator(_parse_size), Field(gt=0)]
Count = Annotated[int, Field(ge=0)]
Positive = Annotated[int, Field(gt=0)]
ExactUrl = Annotated[str, AfterValidator(_http_url)]
HttpUrl = Annotated[ExactUrl, AfterValidator(lambda url: url.rstrip("/"))]
Origin = Annotated[str, AfterValidator(_origin)]
LocalPath = Annotated[Path, AfterValidator(_from_settings_folder)]
Name = Annotated[str, _matching(NAME, "use up to 63 letters, digits, `.`, `_` and `-`")]
ModelName = Annotated[str, _matching(r"[^\s\x00-\x1f]{1,200}", "use up to 200 characters, without spaces")]
Variable = Annotated[str, _matching(r"[A-Za-z_][A-Za-z0-9_]*", "is not the name of an environment variable")]
UrlPath = Annotated[str, _matching(r"/\S*", "must be a path that starts with `/`")]
Line = Annotated[str, _matching(r"[^\x00-\x1f]+", "must be one line of text")]
Word = Annotated[str, _matching(r"[\w.+-]+", "must be one word")]
Folder = Annotated[str, _matching(r"[^\x00]+", "must be a folder's path")]
Environment = dict[Variable, Annotated[str, WrapValidator(_keeping_node_values)]]
