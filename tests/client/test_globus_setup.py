"""Globus shows a user their code only if the login client has that page among its redirects."""

import httpx2
import pytest
from typer.testing import CliRunner

from hotpool.cli import app
from hotpool.logins import native_client
from hotpool_core.errors import HotpoolError
from hotpool_core.settings.access import Globus
from hotpool_gateway.identity.providers.globus_setup import Registration
from tests.support.globus_auth import CLIENT_ID, CLIENT_SECRET, LOGIN_CLIENT_ID, SCOPE, GlobusAuth


@pytest.fixture
def globus(monkeypatch):
    """With the registration that `hotpool globus setup` makes."""
    with GlobusAuth() as stand_in:
        for name, value in (stand_in.env | {"GLOBUS_CLIENT_SECRET": CLIENT_SECRET}).items():
            monkeypatch.setenv(name, value)
        set_up()
        yield stand_in


def set_up(*options):
    return CliRunner().invoke(app, ["globus", "setup", "--client-id", CLIENT_ID, *options], catch_exceptions=False)


def verify(globus, **changes):
    return Registration(Globus(**globus.settings(changes)["globus"])).verify()


def link_gives_a_code():
    (client := native_client(LOGIN_CLIENT_ID)).oauth2_start_flow(SCOPE)
    return "code" in httpx2.get(client.oauth2_get_authorize_url()).json()


def test_a_new_login_client_can_sign_people_in(globus):
    assert link_gives_a_code()
    assert "redirect" in verify(globus)


def test_check_finds_a_missing_redirect_and_setup_adds_it_to_the_others(globus):
    globus.login_client["redirect_uris"] = ["http://localhost"]
    assert not link_gives_a_code()
    with pytest.raises(HotpoolError, match=f"redirect.*--login-client-id {LOGIN_CLIENT_ID}"):
        verify(globus)
    set_up("--login-client-id", LOGIN_CLIENT_ID)
    assert link_gives_a_code()
    assert "http://localhost" in globus.login_client["redirect_uris"]
    assert verify(globus)


def test_a_login_client_that_does_not_exist_or_needs_a_secret_fails_the_check(globus):
    with pytest.raises(HotpoolError, match="no client"):
        verify(globus, login_client_id="00000000-0000-0000-0000-000000000009")
    globus.login_client["public_client"] = False
    with pytest.raises(HotpoolError, match="not a native client"):
        verify(globus)


def test_a_login_client_of_another_project_is_kept_and_not_vouched_for(globus):
    globus.login_client_is_ours = False
    done = set_up("--login-client-id", LOGIN_CLIENT_ID)
    assert f"login_client_id: {LOGIN_CLIENT_ID}" in done.stdout
    for said in (done.stderr, verify(globus)):
        assert "see for yourself" in said
        assert "/v2/web/auth-code" in said
