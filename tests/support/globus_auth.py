"""A stand-in for Globus Auth and Groups. `test_globus_stand_in.py` holds its replies to the SDK's own samples."""

import base64
import hashlib
import secrets
import time
import uuid
from dataclasses import dataclass, field, replace
from urllib.parse import urlencode

from tests.support.web import Redirect, Refusal, StandIn

CLIENT_ID, CLIENT_SECRET = str(uuid.UUID(int=1)), "client-secret"
LOGIN_CLIENT_ID = str(uuid.UUID(int=2))
SCOPE = f"https://auth.globus.org/scopes/{CLIENT_ID}/inference"
GROUPS_SCOPE = "urn:globus:auth:scope:groups.api.globus.org:view_my_groups_and_memberships"
GROUPS = {name: str(uuid.UUID(int=100 + i)) for i, name in enumerate(["users", "physics", "ops"])}


@dataclass
class Person:
    username: str
    memberships: dict  # status, by group name
    id: str = field(default_factory=lambda: str(uuid.uuid4()))
    consents: bool = True
    linked: list = field(default_factory=list)  # usernames that are linked, but not signed in with
    policies: list = field(default_factory=list)  # those that the sign-in meets
    may_meet: list = field(default_factory=list)  # policies, if a sign-in asks for them
    signed_in_as: str | None = None  # one of the linked


@dataclass
class Token:
    person: Person
    scope: str = SCOPE
    audience: str = CLIENT_ID
    life: float = 172800
    issued: float = field(default_factory=time.time)


class GlobusAuth(StandIn):
    def __init__(self):
        super().__init__(
            {
                "POST /v2/oauth2/token/introspect": self.introspect,
                "POST /v2/oauth2/token/revoke": self.revoke,
                "POST /v2/oauth2/token": self.grant,
                "GET /v2/oauth2/authorize": self.authorize,
                "GET /v2/groups/my_groups": self.my_groups,
                "GET /v2/api/scopes": self.get_scopes,
                "POST /v2/api/clients/([^/]+)/scopes": self.create_scope,
                "PUT /v2/api/scopes/([^/]+)": self.update_scope,
                "POST /v2/api/clients": self.create_client,
                "GET /v2/api/clients/([^/]+)": self.get_client,
                "PUT /v2/api/clients/([^/]+)": self.update_client,
            }
        )
        self.tokens, self.refresh_tokens, self.codes = {}, {}, {}
        self.scopes = [{"id": str(uuid.uuid4()), "scope_string": GROUPS_SCOPE}]
        self.login_client = None  # until one is registered, `hotpool login` has nothing to sign in with
        self.login_client_is_ours = True  # a client can neither read nor change one of another project
        self.at_the_browser = None  # who signs in, when the link is opened
        self.login_token_life = 172800

    @property
    def env(self):
        return {"GLOBUS_SDK_SERVICE_URL_AUTH": self.url, "GLOBUS_SDK_SERVICE_URL_GROUPS": self.url}

    def settings(self, globus=None, **auth):
        own = {"client_id": CLIENT_ID, "client_secret": CLIENT_SECRET, "login_client_id": LOGIN_CLIENT_ID}
        return {"globus": own | {"groups": GROUPS} | (globus or {}), "allow": ["users"], "admins": ["ops"]} | auth

    def person(self, *groups, username=None, **details):
        return Person(username or f"u{secrets.token_hex(4)}@example.org", dict.fromkeys(groups, "active"), **details)

    def token(self, person, **details):
        return self._issue(Token(person, **details))["access_token"]

    def introspections(self, token=None):
        asked = [request.form["token"] for request in self.requests if request.path.endswith("/introspect")]
        return asked.count(token) if token else len(asked)

    def introspect(self, request):
        self._check_client(request)
        if not (token := self._active(request.form["token"])):
            return {"active": False}
        person, issued = token.person, int(token.issued)
        reply = {"active": True, "token_type": "Bearer", "scope": token.scope, "client_id": LOGIN_CLIENT_ID}
        reply |= {"sub": person.id, "username": person.username, "name": None, "email": None}
        reply |= {"exp": int(token.issued + token.life), "iat": issued, "nbf": issued}
        reply |= {"aud": [token.audience, LOGIN_CLIENT_ID], "iss": "https://auth.globus.org"}
        if "identity_set_detail" in request.form.get("include", ""):
            linked = [{"sub": _id_of(name), "username": name} for name in person.linked]
            reply["identity_set_detail"] = [{"sub": person.id, "username": person.username}, *linked]
        if "session_info" in request.form.get("include", ""):
            used = _id_of(person.signed_in_as) if person.signed_in_as else person.id
            reply["session_info"] = {"authentications": {used: {"auth_time": issued}}}
        if asked := request.form.get("authentication_policies"):
            reply["policy_evaluations"] = {name: {"evaluation": name in person.policies} for name in asked.split(",")}
        return reply

    def revoke(self, request):
        for issued in (self.tokens, self.refresh_tokens):
            issued.pop(request.form["token"], None)
        return {"active": False}

    def authorize(self, request):
        redirects = (self.login_client or {}).get("redirect_uris", ())
        if request.query["client_id"] != CLIENT_ID and request.query["redirect_uri"] not in redirects:
            raise Refusal(400, error="Mismatching redirect URI")
        if {"session_required_single_domain", "session_required_policies"} <= request.query.keys():
            raise Refusal(400, error="These session requirements cannot be combined")
        if self.at_the_browser and (asked := request.query.get("session_required_policies")):
            self.at_the_browser.policies += [each for each in asked.split(",") if each in self.at_the_browser.may_meet]
        self.codes[code := secrets.token_hex(8)] = request.query, self.at_the_browser
        if request.query["client_id"] == CLIENT_ID:  # the web flow
            back = {"code": code} if self.at_the_browser else {"error": "access_denied"}
            return Redirect(f"{request.query['redirect_uri']}?{urlencode(back | {'state': request.query['state']})}")
        return {"code": code}

    def grant(self, request):
        form = request.form
        if form["grant_type"] == "authorization_code":
            return self._exchange_code(form) if "code_verifier" in form else self._exchange_web_code(request)
        if form["grant_type"] == "refresh_token":
            token = self.refresh_tokens.get(form["refresh_token"])
            if not token or not token.person.consents:
                raise Refusal(400, error="invalid_grant")
            if token.scope == GROUPS_SCOPE:
                self._check_client(request)
            fresh = self._issue(replace(token, issued=time.time()))
            return fresh | {"refresh_token": form["refresh_token"], "other_tokens": []}
        self._check_client(request)
        if form["grant_type"] == "client_credentials":
            account = Person(f"{CLIENT_ID}@clients.auth.globus.org", {})
            return self._issue(Token(account, form["scope"], "funcx_service")) | {"other_tokens": []}
        token = self._active(form["token"])
        if not token or not token.person.consents:
            raise Refusal(403, error="dependent_consent_required")
        dependent = Token(token.person, GROUPS_SCOPE, "groups.api.globus.org")
        return [self._issue(dependent, refresh=form.get("access_type") == "offline")]

    def my_groups(self, request):
        token = self._active(request.headers["authorization"].removeprefix("Bearer "))
        if not token or token.scope != GROUPS_SCOPE or not token.person.consents:
            raise Refusal(401, code="AUTHENTICATION_ERROR")
        return [
            {"id": GROUPS[name], "name": name, "my_memberships": [{"role": "member", "status": status}]}
            for name, status in token.person.memberships.items()
        ]

    def get_scopes(self, request):
        self._check_client(request)
        return {"scopes": [scope for scope in self.scopes if scope["scope_string"] == request.query["scope_strings"]]}

    def create_scope(self, request, client):
        self._check_client(request)
        scope = request.json["scope"]
        name = f"https://auth.globus.org/scopes/{client}/{scope.pop('scope_suffix')}"
        self.scopes.append(scope | {"id": str(uuid.uuid4()), "scope_string": name, "client": client})
        return {"scope": self.scopes[-1]}

    def update_scope(self, request, scope_id):
        self._check_client(request)
        [scope] = (scope for scope in self.scopes if scope["id"] == scope_id)
        scope |= request.json["scope"]
        return {"scope": scope}

    def create_client(self, request):
        self._check_client(request)
        self.login_client = {"id": LOGIN_CLIENT_ID, "redirect_uris": []} | request.json["client"]
        return {"client": self.login_client}

    def get_client(self, request, client_id):
        self._check_client(request)
        if not self.login_client or client_id != LOGIN_CLIENT_ID:
            raise Refusal(404, code="NOT_FOUND")
        if not self.login_client_is_ours:
            raise Refusal(403, code="FORBIDDEN")
        return {"client": self.login_client}

    def update_client(self, request, client_id):
        self.get_client(request, client_id)["client"].update(request.json["client"])
        return {"client": self.login_client}

    def _exchange_code(self, form):
        asked, person = self.codes.pop(form["code"], ({}, None))
        proof = base64.urlsafe_b64encode(hashlib.sha256(form["code_verifier"].encode()).digest()).decode().rstrip("=")
        if asked.get("code_challenge") != proof or form["client_id"] != LOGIN_CLIENT_ID:
            raise Refusal(401, error="invalid_grant")
        token = Token(person, asked["scope"], life=self.login_token_life)
        return self._issue(token, refresh=asked["access_type"] == "offline") | {"state": "_default", "other_tokens": []}

    def _exchange_web_code(self, request):
        self._check_client(request)
        asked, person = self.codes.pop(request.form["code"], ({}, None))
        if asked.get("redirect_uri") != request.form["redirect_uri"]:
            raise Refusal(401, error="invalid_grant")
        return self._issue(Token(person, asked["scope"])) | {"state": asked["state"], "other_tokens": []}

    def _issue(self, token, *, refresh=False):
        self.tokens[secret := f"Ag{secrets.token_hex(30)}"] = token
        reply = {"access_token": secret, "scope": token.scope, "expires_in": token.life, "token_type": "Bearer"}
        if refresh:
            reply["refresh_token"] = f"Ag{secrets.token_hex(30)}"
            self.refresh_tokens[reply["refresh_token"]] = token
        return reply | {"resource_server": token.audience}

    def _active(self, secret):
        token = self.tokens.get(secret)
        return token if token and time.time() < token.issued + token.life else None

    def _check_client(self, request):
        expected = "Basic " + base64.b64encode(f"{CLIENT_ID}:{CLIENT_SECRET}".encode()).decode()
        if request.headers["authorization"] != expected:
            raise Refusal(401, error="invalid_client")


def _id_of(username):
    return str(uuid.uuid5(uuid.NAMESPACE_URL, username))
