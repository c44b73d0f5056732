"""The stand-in's replies have the fields and types of the samples that Globus ships with its SDK."""

import globus_sdk
import pytest
from globus_sdk.testing import get_response_set

from tests.support.globus_auth import CLIENT_ID, CLIENT_SECRET, GROUPS_SCOPE, LOGIN_CLIENT_ID, SCOPE


def sample(name, case="default"):
    return get_response_set(name).lookup(case).json


def agrees(ours, theirs, *, whole=True):
    """With `whole`, ours has every field of theirs; otherwise it has no field that theirs lacks."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys() if whole else ours.keys() <= theirs.keys()
        return all(agrees(ours[key], theirs[key], whole=whole) for key in ours)
    if isinstance(theirs, list):
        return isinstance(ours, list) and all(agrees(item, theirs[0], whole=whole) for item in ours if theirs)
    return ours is None or type(ours) is type(theirs)


@pytest.fixture
def client(globus):
    return globus_sdk.ConfidentialAppAuthClient(CLIENT_ID, CLIENT_SECRET, base_url=globus.url)


def test_introspection(globus, client):
    assert agrees(
        client.oauth2_token_introspect(globus.token(globus.person())).data, sample("auth.oauth2_token_introspect")
    )


@pytest.mark.parametrize(("refresh", "case"), [(False, "groups"), (True, "groups_with_refresh_token")])
def test_dependent_tokens_and_groups(globus, client, refresh, case):
    tokens = client.oauth2_get_dependent_tokens(globus.token(globus.person("users")), refresh_tokens=refresh).data
    assert agrees(tokens, sample("auth.oauth2_get_dependent_tokens", case))
    groups = globus_sdk.GroupsClient(
        base_url=globus.url, authorizer=globus_sdk.AccessTokenAuthorizer(tokens[0]["access_token"])
    )
    assert agrees(groups.get_my_groups().data, sample("groups.get_my_groups"), whole=False)


def test_the_code_exchange(globus, client):
    client.create_child_client("n", public_client=True, redirect_uris=[f"{globus.url}/v2/web/auth-code"])
    native = globus_sdk.NativeAppAuthClient(LOGIN_CLIENT_ID, base_url=globus.url)
    native.oauth2_start_flow(SCOPE)
    code = native.get(native.oauth2_get_authorize_url())["code"]
    assert agrees(native.oauth2_exchange_code_for_tokens(code).data, sample("auth.oauth2_exchange_code_for_tokens"))


def test_registration(globus, client):
    scopes = globus_sdk.AuthClient(base_url=globus.url, authorizer=client.authorizer)
    assert agrees(scopes.get_scopes(scope_strings=GROUPS_SCOPE).data, sample("auth.get_scopes"), whole=False)
    assert agrees(scopes.create_scope(CLIENT_ID, "n", "d", "other").data, sample("auth.create_scope"), whole=False)
    assert agrees(client.create_child_client("n", public_client=True).data, sample("auth.get_client"), whole=False)
    assert agrees(scopes.get_client(client_id=LOGIN_CLIENT_ID).data, sample("auth.get_client"), whole=False)
    assert agrees(scopes.update_client(LOGIN_CLIENT_ID, name="m").data, sample("auth.get_client"), whole=False)
