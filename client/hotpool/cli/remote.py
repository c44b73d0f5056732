"""How the commands call a service: through the stock OpenAI SDK, as any other client would."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from hotpool.cli.terminal import say
from hotpool_core.errors import HotpoolError

if TYPE_CHECKING:
    from openai import OpenAI


_TO_TRUST = "\nIf your site has its own certificate authority, set SSL_CERT_FILE to a file with its certificate."
_warned: set[str] = set()


class Refusal(HotpoolError):
    def __init__(self, message: str, code: str | None) -> None:
        super().__init__(message)
        self.code = code


def _charge_to(project: str | None) -> str | None:
    if project:
        os.environ["HOTPOOL_PROJECT"] = project
    return project


Project = Annotated[
    str | None,
    typer.Option(callback=_charge_to, help="The project to charge, if you are in several. Default: HOTPOOL_PROJECT."),
]


def warn(warning: str) -> None:
    """Once for each budget, whatever its percentage has become."""
    if (budget := warning.partition("%")[2]) not in _warned:
        _warned.add(budget)
        say(f"Warning: {warning}")


@contextmanager
def service(url: str | None = None, api_key: str | None = None) -> Iterator["OpenAI"]:
    """A client whose errors become one clear message."""
    import openai

    from hotpool.service import connect

    def heed(response: Any) -> None:
        if warning := response.headers.get("x-hotpool-warning"):
            warn(warning)

    with connect(
        url, api_key=api_key, http_client=openai.DefaultHttpxClient(event_hooks={"response": [heed]})
    ) as client:
        try:
            yield client
        except openai.APIConnectionError as error:
            cause = str(error.__cause__ or error)
            advice = _TO_TRUST if "CERTIFICATE_VERIFY_FAILED" in cause else ""
            raise HotpoolError(f"Cannot reach {client.base_url}: {cause}{advice}") from None
        except openai.APIError as error:
            message = error.body.get("message") if isinstance(error.body, dict) else None
            raise Refusal(message or error.message[:300], error.code) from None


def call(
    method: str,
    path: str,
    *,
    params: Mapping[str, str] | None = None,
    url: str | None = None,
    api_key: str | None = None,
    cast_to: type = object,
    **body: Any,
) -> Any:
    """One of Hotpool's own routes. Only reads are retried, since a repeated POST would make a second key."""
    with service(url, api_key) as client:
        address = str(client.base_url).removesuffix("/v1/") + path
        options = {"params": params or {}, "max_retries": 2 if method == "get" else 0}
        return getattr(client, method)(address, cast_to=cast_to, options=options, **body)


def every_page(path: str) -> list[dict[str, Any]]:
    page = call("get", path)
    rows: list[dict[str, Any]] = page["data"]
    while page.get("has_more"):
        page = call("get", path, params={"after": page["last_id"]})
        rows += page["data"]
    return rows
