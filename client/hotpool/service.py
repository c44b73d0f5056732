"""OpenAI clients for the user's Hotpool service."""

import asyncio
import os
from typing import Any

import openai

from hotpool.logins import Logins, service_url
from hotpool_core.errors import HotpoolError


def connect(url: str | None = None, *, api_key: str | None = None, **options: Any) -> openai.OpenAI:
    """An ordinary OpenAI client. With a saved login, its token refreshes itself.

    The service is `url`, or else `HOTPOOL_URL`, or else that of the last `hotpool login`. The credential is `api_key`,
    or else `HOTPOOL_API_KEY`, or else the saved login for that service. The project is `project`, or else
    `HOTPOOL_PROJECT`. `options` go to `openai.OpenAI`.
    """
    logins = Logins()
    service, key = _find(url, api_key, logins)
    return openai.OpenAI(
        base_url=f"{service}/v1", api_key=key or (lambda: logins.token(service)), **_with_project(options)
    )


def connect_async(url: str | None = None, *, api_key: str | None = None, **options: Any) -> openai.AsyncOpenAI:
    """Like `connect`, for an `AsyncOpenAI` client."""
    logins = Logins()
    service, key = _find(url, api_key, logins)

    async def token() -> str:
        return await asyncio.to_thread(logins.token, service)

    return openai.AsyncOpenAI(base_url=f"{service}/v1", api_key=key or token, **_with_project(options))


def _with_project(options: dict[str, Any]) -> dict[str, Any]:
    project = options.get("project") or os.environ.get("HOTPOOL_PROJECT")
    if project and not (project.isascii() and project.isprintable()):
        raise HotpoolError("No project has such a name. `hotpool projects list` shows yours.")
    return options | {"project": project.strip()} if project else options


def _find(url: str | None, api_key: str | None, logins: Logins) -> tuple[str, str | None]:
    service, own = logins.choose(url), os.environ.get("HOTPOOL_URL")
    # The key in the environment belongs to the URL there, and must not go to another service.
    if not api_key and (not own or service_url(own) == service):
        api_key = os.environ.get("HOTPOOL_API_KEY")
    if not api_key and not logins.has(service):
        raise HotpoolError(f"Run `hotpool login {service}`, or set HOTPOOL_API_KEY.")
    if api_key and not (api_key.isascii() and api_key.strip().isprintable()):
        raise HotpoolError("The API key has a character that no key has. Was it cut short when it was copied?")
    return service, api_key and api_key.strip()
