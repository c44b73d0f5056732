"""Makes vLLM fail a request that it aborts.

Left alone, vLLM calls an aborted response "completed", and an aborted chat with a tool call in it finished. Nothing in
those replies lets the gateway tell them from whole ones.
"""

from http import HTTPStatus
from importlib import import_module
from typing import Any


def install() -> None:
    responses = import_module("vllm.entrypoints.openai.responses.serving")
    # Every API's handler inherits this check of how a generation ended.
    base = next(kind for kind in responses.OpenAIServingResponses.__mro__ if "_raise_if_error" in vars(kind))
    error_type, check = responses.GenerationError, base._raise_if_error

    def check_for_abort_too(self: object, finish_reason: str | None, *args: Any, **kwargs: Any) -> None:
        if finish_reason == "abort":
            error = error_type("The engine gave up its answer, as it does when it is stopped. Try again.")
            error.status_code = HTTPStatus.SERVICE_UNAVAILABLE
            raise error
        check(self, finish_reason, *args, **kwargs)

    base._raise_if_error = check_for_abort_too
