"""Registers, and later verifies, what Hotpool needs at Globus: a scope that depends on Groups, and a login client."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import globus_sdk
from globus_sdk.transport import RequestsTransport, RetryConfig

from hotpool_core.errors import HotpoolError
from hotpool_core.settings.access import Globus
from hotpool_gateway.auth.globus import GROUPS_SCOPE, describe


class Registration:
    def __init__(self, settings: Globus) -> None:
        self._settings = settings
        secret = settings.client_secret.get_secret_value()
        self._own = globus_sdk.ConfidentialAppAuthClient(settings.client_id, secret, **_options())
        # A client may manage its own scopes with its own credentials.
        self._scopes = globus_sdk.AuthClient(authorizer=self._own.authorizer, **_options())

    def ensure_scope(self) -> str:
        """Create the scope, or mend it. Returns its name."""
        with _clear_errors("register the scope"):
            groups = globus_sdk.DependentScopeSpec(self._groups_scope_id(), optional=False, requires_refresh_token=True)
            if scope := self._find(self._settings.required_scope):
                if not self._is_right(scope):
                    self._scopes.update_scope(scope["id"], dependent_scopes=[groups], allows_refresh_token=True)
            else:
                self._scopes.create_scope(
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
            return str(self._own.create_child_client("Hotpool command line", public_client=True)["client"]["id"])

    def verify(self) -> str:
        with _clear_errors("check the registration"):
            self._own.oauth2_token_introspect("hotpool-check")
            scope = self._find(self._settings.required_scope)
            if not scope or not self._is_right(scope):
                problem = "lacks refresh tokens or its dependency on Groups" if scope else "does not exist"
                raise HotpoolError(f"The scope {self._settings.required_scope} {problem}. Run `hotpool globus setup`.")
        if not self._settings.login_client_id:
            raise HotpoolError("`hotpool login` needs `login_client_id`, which `hotpool globus setup` prints.")
        return "the credentials work, and the scope depends on Groups"

    def _is_right(self, scope: Mapping[str, Any]) -> bool:
        lasting = [needed["scope"] for needed in scope["dependent_scopes"] if needed["requires_refresh_token"]]
        return bool(scope["allows_refresh_token"]) and self._groups_scope_id() in lasting

    def _groups_scope_id(self) -> str:
        if not (scope := self._find(GROUPS_SCOPE)):
            raise HotpoolError(f"Globus does not list the scope {GROUPS_SCOPE}.")
        return str(scope["id"])

    def _find(self, name: str) -> Mapping[str, Any] | None:
        return next(iter(self._scopes.get_scopes(scope_strings=name)), None)


def _options() -> dict[str, Any]:
    # No retries: a repeated POST would register a second client.
    return {"transport": RequestsTransport(http_timeout=20), "retry_config": RetryConfig(max_retries=0)}


@contextmanager
def _clear_errors(purpose: str) -> Iterator[None]:
    try:
        yield
    except globus_sdk.GlobusError as error:
        raise HotpoolError(f"Could not {purpose} at Globus: {describe(error)}") from None
