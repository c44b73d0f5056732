"""`hotpool login`, `logout` and `token`."""

import os
import socket
import sys
from typing import Annotated, Any

import typer

from hotpool.cli.remote import call
from hotpool.cli.terminal import say
from hotpool_core.errors import HotpoolError

Url = Annotated[str | None, typer.Argument(help="The service. Default: HOTPOOL_URL, or the last login.")]


def login(url: Url = None) -> None:
    """Sign in with Globus. It prints a link and asks for a code, so it works over SSH."""
    from hotpool.logins import Login, Logins
    from hotpool_core.addresses import is_loopback

    logins = Logins()
    url = logins.choose(url)
    if not url.startswith("https://") and not is_loopback(url):
        raise HotpoolError("Your token would cross the network in the clear. Use the service's https:// URL.")
    settings = call("get", "/v1/login", url=url, api_key="none")
    if not isinstance(settings, dict) or not {"client_id", "scope"} <= settings.keys():
        raise HotpoolError(f"{url} is not a Hotpool service.")
    saved = Login.of(settings["client_id"], _native_flow(settings))
    logins.save(url, saved)
    try:
        identity = call("get", "/v1/whoami", url=url, api_key=saved.access_token)
    except HotpoolError as error:
        raise HotpoolError(f"Your login is saved, but the service said: {error}") from None
    say(f"Logged in to {url} as {identity['name']}.")
    if os.environ.get("HOTPOOL_API_KEY"):
        say("HOTPOOL_API_KEY is set, and is used instead of this login until you unset it.")


def _native_flow(settings: dict[str, Any]) -> dict[str, Any]:
    import globus_sdk

    from hotpool.logins import native_client

    client = native_client(settings["client_id"])
    client.oauth2_start_flow(settings["scope"], refresh_tokens=True, prefill_named_grant=socket.gethostname())
    link = client.oauth2_get_authorize_url(
        session_required_single_domain=settings.get("domains") or globus_sdk.MISSING,
        session_required_policies=settings.get("policies") or globus_sdk.MISSING,
    )
    say(f"Open this link in any browser, and sign in:\n\n{link}\n\nThen paste the code here:")
    if not (code := sys.stdin.readline().strip()):
        raise HotpoolError("No code was given.")
    try:
        tokens: dict[str, Any] = client.oauth2_exchange_code_for_tokens(code).data
    except globus_sdk.GlobusAPIError as error:
        raise HotpoolError(
            f"Globus did not accept that code ({error.http_status}). Run `hotpool login` again."
        ) from None
    except globus_sdk.NetworkError:
        raise HotpoolError("Cannot reach Globus. Does this machine need HTTPS_PROXY?") from None
    return tokens


def logout(url: Url = None) -> None:
    """Forget a login, and revoke its tokens. Your API keys stay valid."""
    import globus_sdk

    from hotpool.logins import Logins, native_client

    logins = Logins()
    url = logins.choose(url)
    if not (saved := logins.remove(url)):
        raise HotpoolError(f"You are not logged in to {url}.")
    try:
        for secret in (saved.refresh_token, saved.access_token):
            native_client(saved.client_id).oauth2_revoke_token(secret)
    except globus_sdk.GlobusError:
        raise HotpoolError(
            "The login is forgotten here, but Globus did not confirm that its tokens are revoked. "
            "Remove the consent in your Globus account's settings."
        ) from None
    say(f"Logged out of {url}.")


def token(url: Url = None) -> None:
    """Print an access token, refreshed if need be."""
    from hotpool.logins import Logins

    logins = Logins()
    print(logins.token(logins.choose(url)))
