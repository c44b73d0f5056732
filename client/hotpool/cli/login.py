"""`hotpool login`, `logout` and `token`."""

import os
import socket
import sys
import time
from typing import Annotated, Any

import typer

from hotpool.cli.remote import Refusal, call, warn
from hotpool.cli.terminal import say
from hotpool_core.errors import HotpoolError

Url = Annotated[str | None, typer.Argument(help="The service. Default: HOTPOOL_URL, or the last login.")]


def login(
    url: Url = None,
    provider: Annotated[str | None, typer.Option(help="Where to sign in, if the service has several places.")] = None,
) -> None:
    """Sign in. It prints a link to open in any browser, so it works over SSH."""
    from hotpool.logins import Login, Logins
    from hotpool_core.addresses import is_private_channel

    logins = Logins()
    url = logins.choose(url)
    if not is_private_channel(url):
        raise HotpoolError("Your token would cross the network in the clear. Use the service's https:// URL.")
    settings = call("get", "/v1/login", url=url, api_key="none")
    if not isinstance(settings, dict) or not {"client_id", "scope"} <= settings.keys():
        raise HotpoolError(f"{url} is not a Hotpool service.")
    provider = _chosen(provider, settings.get("providers") or [{"name": "globus"}])
    # Globus takes only one kind of rule at a time, and remembers each sign-in.
    rules = [rule for rule in ("domains", "policies") if settings.get(rule)] or [""]
    for rule in rules:
        if provider == "globus":
            saved = Login.of(settings["client_id"], _native_flow(settings, rule))
        else:
            token = _device_flow(url, provider)
            saved = Login("", token["token"], "", token["expires_at"], token["expires_at"])
        logins.save(url, saved)
        try:
            identity = call("get", "/v1/whoami", url=url, api_key=saved.access_token)
            break
        except HotpoolError as error:
            if not (isinstance(error, Refusal) and error.code == "policy_not_met") or rule == rules[-1]:
                raise HotpoolError(f"Your login is saved, but the service said: {error}") from None
            say("This service has a policy too, which needs one more sign-in.")
    say(f"Logged in to {url} as {identity['name']}.")
    if len(projects := identity.get("projects", ())) > 1 and not identity["project"]:
        say(f"You are in several projects: {', '.join(projects)}. Set HOTPOOL_PROJECT to the one that pays.")
    for warning in identity.get("warnings", ()):
        warn(warning)
    if os.environ.get("HOTPOOL_API_KEY"):
        say("HOTPOOL_API_KEY is set, and is used instead of this login until you unset it.")


def _chosen(wanted: str | None, providers: list[dict[str, str]]) -> str:
    """With Globus among them, that is the default."""
    names = [each["name"] for each in providers]
    if wanted and wanted not in names:
        raise HotpoolError(f"This service has no provider `{wanted}`. It has: {', '.join(names)}.")
    if not wanted and len(names) > 1:
        if "globus" not in names:
            raise HotpoolError(f"Say where to sign in, with `--provider`: {' or '.join(names)}.")
        say(
            f"To sign in another way than with Globus, add `--provider {' or '.join(sorted(set(names) - {'globus'}))}`."
        )
    return wanted or ("globus" if "globus" in names else names[0])


def _device_flow(url: str, provider: str) -> dict[str, Any]:
    wanted = {"provider": provider, "name": f"login on {socket.gethostname()}"[:100]}
    device = call("post", "/v1/login/device", url=url, api_key="none", body=wanted)
    link = device["verification_uri_complete"] or device["verification_uri"]
    say(
        f"Open this link in any browser, and sign in:\n\n{link}\n\nYour code is {device['user_code']}. Waiting for you."
    )
    interval, deadline = max(1, device["interval"]), time.monotonic() + device["expires_in"]
    troubles: set[str] = set()
    while time.monotonic() < deadline:
        time.sleep(interval)
        try:
            token: dict[str, Any] = call(
                "post", "/v1/login/token", url=url, api_key="none", body={"device_code": device["device_code"]}
            )
        except Refusal as refusal:
            if refusal.code in ("auth_unavailable", "too_many_failures"):
                if str(refusal) not in troubles:
                    troubles.add(str(refusal))
                    say(f"{refusal} Still trying. Ctrl-C gives up.")
                continue
            raise
        if token["status"] == "complete":
            return token
        interval += 5 * (token["status"] == "slow_down")
    raise HotpoolError("The code has expired. Run `hotpool login` again.")


def _native_flow(settings: dict[str, Any], rule: str) -> dict[str, Any]:
    import globus_sdk

    from hotpool.logins import native_client

    client = native_client(settings["client_id"])
    client.oauth2_start_flow(settings["scope"], refresh_tokens=True, prefill_named_grant=socket.gethostname())
    link = client.oauth2_get_authorize_url(
        session_required_single_domain=settings[rule] if rule == "domains" else globus_sdk.MISSING,
        session_required_policies=settings[rule] if rule == "policies" else globus_sdk.MISSING,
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
        if saved.client_id:
            for secret in (saved.refresh_token, saved.access_token):
                native_client(saved.client_id).oauth2_revoke_token(secret)
        else:
            _end_at_the_service(url, saved.access_token)
    except globus_sdk.GlobusError:
        raise HotpoolError(
            "The login is forgotten here, but Globus did not confirm that its tokens are revoked. "
            "Remove the consent in your Globus account's settings."
        ) from None
    say(f"Logged out of {url}.")


def _end_at_the_service(url: str, token: str) -> None:
    try:
        call("post", "/v1/logout", url=url, api_key=token, cast_to=bytes)
    except HotpoolError as error:
        has_ended = isinstance(error, Refusal) and error.code in ("invalid_token", "invalid_api_key")
        if not has_ended:
            raise HotpoolError(
                f"The login is forgotten here, but not revoked. `hotpool keys revoke` can. {error}"
            ) from None


def token(url: Url = None) -> None:
    """Print an access token, refreshed if need be."""
    from hotpool.logins import Logins

    logins = Logins()
    print(logins.token(logins.choose(url)))
