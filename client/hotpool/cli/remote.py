"""How the commands call a service: through the stock OpenAI SDK, as any other client would."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from hotpool_core.errors import HotpoolError

if TYPE_CHECKING:
    from openai import OpenAI


@contextmanager
def service(url: str | None = None, api_key: str | None = None) -> Iterator["OpenAI"]:
    """A client whose errors become one clear message."""
    import openai

    from hotpool.service import connect

    with connect(url, api_key=api_key) as client:
        try:
            yield client
        except openai.APIConnectionError as error:
            raise HotpoolError(f"Cannot reach {client.base_url}: {error.__cause__ or error}") from None
        except openai.APIError as error:
            message = error.body.get("message") if isinstance(error.body, dict) else None
            raise HotpoolError(message or error.message[:300]) from None


def call(
    method: str,
    path: str,
    *,
    params: Mapping[str, str] | None = None,
    url: str | None = None,
    api_key: str | None = None,
    **body: Any,
) -> Any:
    """One of Hotpool's own routes. Only reads are retried, since a repeated POST would make a second key."""
    with service(url, api_key) as client:
        address = str(client.base_url).removesuffix("/v1/") + path
        options = {"params": params or {}, "max_retries": 2 if method == "get" else 0}
        return getattr(client, method)(address, cast_to=object, options=options, **body)


def every_page(path: str) -> list[dict[str, Any]]:
    page = call("get", path)
    rows: list[dict[str, Any]] = page["data"]
    while page.get("has_more"):
        page = call("get", path, params={"after": page["last_id"]})
        rows += page["data"]
    return rows
