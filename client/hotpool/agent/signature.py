"""A Python function's parameters: those that a model fills in, and those that its framework does."""

import copy
import inspect
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, get_args, get_origin

import pydantic

from hotpool_core.errors import HotpoolError

AGENTS_CONTEXT, PYDANTIC_CONTEXT = "RunContextWrapper", "RunContext"

# By package and name, so that no framework need be imported.
_CONTEXTS = {
    "agents": re.compile("RunContextWrapper"),
    "pydantic_ai": re.compile("RunContext"),
    "langgraph": re.compile("ToolRuntime"),
    "langchain_core": re.compile(r"RunnableConfig|BaseCallbackManager|\w+ForToolRun"),
}
_BY_NAME = (inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY)


class Signature:
    def __init__(self, function: Callable[..., Any], name: str, *, for_a_schema: bool) -> None:
        """A function that is not `for_a_schema` may take `**kwargs`, and types that JSON does not have."""
        self.contexts: dict[str, str] = {}  # the kind of each such parameter
        self._signature = inspect.signature(function, eval_str=True)
        fields: dict[str, Any] = {}
        for number, parameter in enumerate(self._signature.parameters.values()):
            if context := _context_in(parameter.annotation):
                self.contexts[parameter.name] = context
            elif parameter.kind in _BY_NAME:
                kind = Any if parameter.annotation is parameter.empty else parameter.annotation
                default = ... if parameter.default is parameter.empty else parameter.default
                # By alias, because a model's field cannot have every name that a parameter can.
                fields[f"p{number}"] = Annotated[kind, pydantic.Field(alias=parameter.name)], default
            elif for_a_schema or parameter.kind is not parameter.VAR_KEYWORD:
                raise HotpoolError(f"A model passes arguments by name, so `{name}` cannot take `{parameter}`.")
        config = pydantic.ConfigDict(
            extra="forbid" if for_a_schema else "allow", arbitrary_types_allowed=not for_a_schema
        )
        self.model: type[pydantic.BaseModel] = pydantic.create_model(name, __config__=config, **fields)
        kinds = {str(field.alias): field.annotation for field in self.model.model_fields.values()}
        # A lone parameter that is a pydantic model stands for its fields, which can be guessed one by one.
        self.lone: str | None = None
        self.names = set(kinds)
        for only, kind in kinds.items() if len(kinds) == 1 else ():
            if isinstance(kind, type) and issubclass(kind, pydantic.BaseModel):
                self.lone, self.names = only, {field.alias or each for each, field in kind.model_fields.items()}

    def typed(self, arguments: Mapping[str, Any] | None, *, with_defaults: bool) -> dict[str, Any]:
        """A model's arguments, as the function takes them. Raises pydantic's `ValidationError`."""
        checked = self.model.model_validate(copy.deepcopy(arguments))
        fields = self.model.model_fields
        names = fields.keys() if with_defaults else fields.keys() & checked.model_fields_set
        return {str(fields[name].alias): getattr(checked, name) for name in names} | (checked.model_extra or {})

    def split(self, *args: Any, **kwargs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """A call's arguments by name, without those at their default, and its contexts by kind."""
        arguments, contexts = dict[str, Any](), dict[str, Any]()
        for name, value in self._signature.bind(*args, **kwargs).arguments.items():
            parameter = self._signature.parameters[name]
            if name in self.contexts:
                contexts[self.contexts[name]] = value
            elif parameter.kind is parameter.VAR_KEYWORD:
                arguments |= value
            elif not (type(value) is type(parameter.default) and value == parameter.default):
                arguments[name] = value
        return arguments, contexts


def _context_in(annotation: Any) -> str | None:
    for kind in getattr(get_origin(annotation) or annotation, "__mro__", ()):
        if (names := _CONTEXTS.get(kind.__module__.partition(".")[0])) and names.fullmatch(kind.__name__):
            return str(kind.__name__)
    return next(filter(None, map(_context_in, get_args(annotation))), None)
