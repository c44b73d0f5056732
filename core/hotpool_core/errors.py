"""The errors that reach a person: an operator at a terminal, or a client over HTTP."""

from collections.abc import Mapping
from typing import Any

SDK_TRIES = 3  # of one request, by OpenAI's SDK
LONGEST_RETRY_AFTER = 60  # some of its releases give up on a longer one


class HotpoolError(Exception):
    """Its message says what happened and what to do next. The command line prints it without a traceback."""


class SettingsError(HotpoolError):
    """The settings file cannot be used."""


class Outage(HotpoolError):
    """Something that Hotpool depends on does not answer just now. Background work waits for it to come back."""


_TYPES = {
    401: "authentication_error",
    403: "permission_error",
    404: "not_found_error",
    429: "rate_limit_error",
}


class ApiError(HotpoolError):
    """A request that is refused or failed, with all that its HTTP reply or its stream's last event needs."""

    def __init__(
        self,
        status: int,
        message: str,
        *,
        code: str | None = None,
        param: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        self.code = code
        self.param = param
        self.headers = dict(headers or {})

    def copy(self) -> "ApiError":
        """To raise again: one instance would keep every traceback that it was raised with."""
        return ApiError(self.status, self.message, code=self.code, param=self.param, headers=self.headers)

    def openai(self) -> dict[str, Any]:
        kind = "server_error" if self.status >= 500 else _TYPES.get(self.status, "invalid_request_error")
        return {"error": {"message": self.message, "type": kind, "param": self.param, "code": self.code}}

    def anthropic(self) -> dict[str, Any]:
        kinds = {**_TYPES, 413: "request_too_large"}
        kind = "api_error" if self.status >= 500 else kinds.get(self.status, "invalid_request_error")
        return {"type": "error", "error": {"type": kind, "message": self.message}}


def unavailable(message: str, *, code: str, retry_after: int = 5) -> ApiError:
    """A 503, which OpenAI's SDK retries by itself."""
    return ApiError(503, message, code=code, headers={"retry-after": str(retry_after)})
