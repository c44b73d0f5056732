"""Registers, and later verifies, what Hotpool needs at Globus: a scope that depends on Groups, and a login client."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any
from uuid import UUID

import globus_sdk
from globus_sdk.transport import RequestsTransport, RetryConfig

from hotpool_core.errors import HotpoolError
from hotpool_core.settings.access import Globus
from hotpool_gateway.identity.providers.globus_client import GROUPS_SCOPE, describe


class Registration:
    def __init__(self, settings: Globus) -> None:
        self._settings = settings
        secret = settings.client_secret.get_secret_value()
        self._own = globus_sdk.ConfidentialAppAuthClient(settings.client_id, secret, **_options())
        # A client may manage its own scopes, and the clients that it made, with its own credentials.
        self._registry = globus_sdk.AuthClient(authorizer=self._own.authorizer, **_options())
        # The page that shows a user the code to paste. The SDK's native flow asks to be sent there.
        self._code_page = f"{self._own.base_url.rstrip('/')}/v2/web/auth-code"

    def ensure_scope(self) -> str:
        """Create the scope, or mend it. Returns its name."""
        with _clear_errors("register the scope"):
            groups = globus_sdk.DependentScopeSpec(self._groups_scope_id(), optional=False, requires_refresh_token=True)
            if scope := self._find(self._settings.required_scope):
                if not self._is_right(scope):
                    self._registry.update_scope(scope["id"], dependent_scopes=[groups], allows_refresh_token=True)
            else:
                self._registry.create_scope(
                    self._settings.client_id,
                    name="Use the inference service",
                    description="Call its language models as you. Your groups decide which ones.",
                    scope_suffix=self._settings.required_scope.rpartition("/")[2],
                    dependent_scopes=[groups],
                    allows_refresh_token=True,
                )
        return self._settings.required_scope

    def create_login_client(self) -> str:
        """`hotpool login` runs on users' machines, so it needs a client that has no secret."""
        with _clear_errors("register the login client"):
            made = self._own.create_child_client(
                "Hotpool command line", public_client=True, redirect_uris=[self._code_page]
            )
        return str(made["client"]["id"])

    def mend_login_client(self, client_id: UUID) -> str:
        """Give it the redirect, if it lacks that. Returns what is known of it."""
        with _clear_errors(f"give the login client the redirect {self._code_page}"):
            redirects = self._redirects_of(client_id)
            if redirects is not None and self._code_page not in redirects:
                self._registry.update_client(client_id, redirect_uris=[*redirects, self._code_page])
        return self._verify_login_client(client_id)

    def verify(self) -> str:
        with _clear_errors("check the registration"):
            self._own.oauth2_token_introspect("hotpool-check")
            scope = self._find(self._settings.required_scope)
            if not scope or not self._is_right(scope):
                problem = "lacks refresh tokens or its dependency on Groups" if scope else "does not exist"
                raise HotpoolError(f"The scope {self._settings.required_scope} {problem}. Run `hotpool globus setup`.")
        if not self._settings.login_client_id:
            raise HotpoolError("`hotpool login` needs `login_client_id`, which `hotpool globus setup` prints.")
        login = self._verify_login_client(self._settings.login_client_id)
        return f"the credentials work, and the scope depends on Groups. {login}"

    def _verify_login_client(self, client_id: UUID) -> str:
        with _clear_errors("check the login client"):
            redirects = self._redirects_of(client_id)
        if redirects is None:
            return f"Globus will not show the login client: see for yourself that it has the redirect {self._code_page}"
        if self._code_page not in redirects:
            raise HotpoolError(
                f"The login client lacks the redirect {self._code_page}, which `hotpool login` needs. "
                f"Run `hotpool globus setup --client-id {self._settings.client_id} --login-client-id {client_id}`."
            )
        return "The login client has its redirect."

    def _redirects_of(self, client_id: UUID) -> list[str] | None:
        """None for a private client of another project."""
        advice = "`hotpool globus setup` makes one, if it is given no --login-client-id."
        try:
            client = self._registry.get_client(client_id=client_id)["client"]
        except globus_sdk.GlobusAPIError as error:
            if error.http_status == 404:
                raise HotpoolError(f"Globus shows no client {client_id} to log in with. {advice}") from None
            if error.http_status == 403:
                return None
            raise
        if not client["public_client"]:
            raise HotpoolError(f"{client_id} is not a native client, which `hotpool login` needs. {advice}")
        return list(client["redirect_uris"])

    def _is_right(self, scope: Mapping[str, Any]) -> bool:
        lasting = [needed["scope"] for needed in scope["dependent_scopes"] if needed["requires_refresh_token"]]
        return bool(scope["allows_refresh_token"]) and self._groups_scope_id() in lasting

    def _groups_scope_id(self) -> str:
        if not (scope := self._find(GROUPS_SCOPE)):
            raise HotpoolError(f"Globus does not list the scope {GROUPS_SCOPE}.")
        return str(scope["id"])

    def _find(self, name: str) -> Mapping[str, Any] | None:
        return next(iter(self._registry.get_scopes(scope_strings=name)), None)


def _options() -> dict[str, Any]:
    # No retries: a repeated POST would register a second client.
    return {"transport": RequestsTransport(http_timeout=20), "retry_config": RetryConfig(max_retries=0)}


@contextmanager
def _clear_errors(purpose: str) -> Iterator[None]:
    try:
        yield
    except globus_sdk.GlobusError as error:
        raise HotpoolError(f"Could not {purpose} at Globus: {describe(error)}") from None
