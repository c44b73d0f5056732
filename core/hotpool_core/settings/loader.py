"""Reads a settings file. Every problem is reported with its line, and never with a value that may be a secret."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from hotpool_core.errors import HotpoolError, SettingsError
from hotpool_core.settings.schema import Settings
from hotpool_core.settings.values import Misplaced
from hotpool_core.settings.variables import Location, Syntax, substituted, syntax_at
from hotpool_core.textfiles import naming, read_lines

_PASTED = re.compile(r"^```|^ *\xa0|^[^#\n'\"]*:\xa0", re.MULTILINE)
_YAML_TYPES = ("tag:yaml.org,2002:int", "tag:yaml.org,2002:float", "tag:yaml.org,2002:bool")
_EXPECTED = {
    "uuid_parsing": "must be a UUID",
    "missing": "is required",
    "dict_type": "must be a mapping, with lines like `key: value`",
    "model_type": "must be a mapping, with lines like `key: value`",
    "list_type": "must be a list, like [a, b]",
    "string_type": "must be text. Put it in quotes if it has `{`, `[` or `: `",
    "int_parsing": "must be a whole number",
    "bool_parsing": "must be true or false",
}


def load(path: Path, environ: Mapping[str, str] = os.environ) -> Settings:
    return load_text(text_of(path), path, environ)


def text_of(path: Path) -> str:
    try:
        with naming(path):
            return "".join(read_lines(path))
    except HotpoolError as error:
        raise SettingsError(str(error)) from None


def load_text(text: str, path: Path, environ: Mapping[str, str] = os.environ) -> Settings:
    return parse(text, source=str(path), folder=path.resolve().parent, environ=environ)


def parse(
    text: str, *, source: str = "settings", folder: Path | None = None, environ: Mapping[str, str] = os.environ
) -> Settings:
    document = _Document(source, environ)
    try:
        return Settings.model_validate(document.read(text), context={"folder": folder})
    except ValidationError as invalid:
        raise SettingsError("\n".join(document.describe(error) for error in invalid.errors())) from None


class _Scalar(str):
    """An unquoted number or boolean: text, but for the one setting that has no schema to say what it is."""

    @property
    def as_yaml_reads_it(self) -> Any:
        return YAML(typ="safe", pure=True).load(str(self))


class _Document:
    """YAML as lists, mappings and text. The schema, not YAML, decides what is a number, so `1.10` stays `1.10`."""

    def __init__(self, source: str, environ: Mapping[str, str]) -> None:
        self._source = source
        self._environ = environ
        self._lines: dict[Location, int] = {(): 1}

    def read(self, text: str) -> Any:
        if pasted := _PASTED.search(text):
            what = "a Markdown fence" if "`" in pasted[0] else "a no-break space"
            raise self._problem(text.count("\n", 0, pasted.start()) + 1, f"{what} came with pasted text. Remove it")
        try:
            root = YAML(typ="safe", pure=True).compose(text)
            return None if root is None else self._value(root, ())
        except MarkedYAMLError as error:
            line = error.problem_mark.line + 1
            tabs = "'\\t'" in error.problem
            raise self._problem(
                line, "indent with spaces, not tabs" if tabs else f"bad YAML: {error.problem}"
            ) from None
        except YAMLError as error:
            raise SettingsError(f"{self._source}: bad YAML: {str(error).splitlines()[0]}.") from None
        except RecursionError:
            raise SettingsError(f"{self._source}: nested too deeply. Does an anchor refer to itself?") from None

    def describe(self, error: ErrorDetails) -> str:
        location = tuple(part for part in error["loc"] if part != "[key]")
        message = _EXPECTED.get(error["type"]) or error["msg"].replace("Input should", "must")
        if cause := error.get("ctx", {}).get("error"):
            message = str(cause)
            location += cause.path if isinstance(cause, Misplaced) else ()
        known = next(location[:n] for n in range(len(location), -1, -1) if location[:n] in self._lines)
        name = ".".join(map(str, location)) or "the file"
        return str(self._problem(self._lines[known], f"{name}: {message}"))

    def _value(self, node: Node, location: Location, words_before: Sequence[str] = ()) -> Any:
        if isinstance(node, MappingNode):
            return self._mapping(node, location)
        if isinstance(node, SequenceNode):
            self._lines.update({(*location, i): _line(item) for i, item in enumerate(node.value)})
            words = [item.value if isinstance(item, ScalarNode) else "" for item in node.value]
            return [self._value(item, (*location, i), words[:i]) for i, item in enumerate(node.value)]
        if node.tag == "tag:yaml.org,2002:null":
            return None
        if node.tag in _YAML_TYPES:
            return _Scalar(node.value)
        return self._text(node, syntax_at(location, node.value, words_before))

    def _mapping(self, node: MappingNode, location: Location) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, ScalarNode):
                raise self._problem(_line(key), "a key must be text. Put a value with `{` or `[` in quotes")
            if key.value == "<<":
                for base in value.value if isinstance(value, SequenceNode) else [value]:
                    if not isinstance(base, MappingNode):
                        raise self._problem(_line(key), "`<<` takes a mapping")
                    merged = self._mapping(base, location) | merged
                continue
            name = self._text(key, Syntax.PLAIN)
            here = (*location, name)
            if name in own:
                raise self._problem(_line(key), f"`{name}` is already set on line {self._lines[here]}")
            self._lines[here] = _line(key)
            own[name] = self._value(value, here)
        return merged | own

    def _text(self, node: Node, syntax: Syntax) -> str:
        try:
            return substituted(_joined(node.value), syntax, self._environ)
        except ValueError as error:
            raise self._problem(_line(node), str(error)) from None

    def _problem(self, line: int, message: str) -> SettingsError:
        return SettingsError(f"{self._source}, line {line}: {message}{'' if message[-1] in '.?' else '.'}")


def _joined(text: str) -> str:
    """JSON writes an emoji as two escapes, which YAML leaves apart."""
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1
