"""A real OpenID Connect provider, `oidc-provider` from npm, and a person who fills in its pages."""

import html
import json
import re
import secrets
import time
from pathlib import Path

import httpx2
import jwt
from cryptography.hazmat.primitives.asymmetric import rsa

from tests.support import npm
from tests.support.lab import free_port, listens
from tests.support.programs import require
from tests.support.waiting import eventually

DEVICE = "urn:ietf:params:oauth:grant-type:device_code"
SECRET = "a secret: with + and %"


def new_key():
    key = rsa.generate_private_key(65537, 2048)
    jwk = jwt.algorithms.RSAAlgorithm.to_jwk(key, as_dict=True)
    return {name: value for name, value in jwk.items() if name != "key_ops"} | {"kid": secrets.token_hex(4)}


class Campus:
    def __init__(self, lab, name="campus", **state):
        program = require("node"), Path(__file__).with_name("provider.mjs"), npm.package("oidc-provider")
        self.lab, self.name, port = lab, name, free_port()
        self.issuer, self._file, self._log = f"http://127.0.0.1:{port}", lab.folder / f"{port}.json", f"oidc-{port}.log"
        self.state = {"people": {}, "keys": [new_key()], **state}
        self.register("http://127.0.0.1:9")
        lab.spawn(*program, port, self._file, log=self._log)
        eventually(lambda: listens(port))

    def settings(self, **more):
        return {"issuer": self.issuer, "client_id": "hotpool", "client_secret": SECRET, **more}

    def register(self, gateway_url):
        ours = {"client_id": "hotpool", "client_secret": SECRET}
        ours |= {"grant_types": ["authorization_code", "refresh_token", DEVICE]}
        ours |= {"redirect_uris": [f"{gateway_url}/console/oidc/{self.name}/callback"]}
        other = {"client_id": "notebook", "token_endpoint_auth_method": "none", "grant_types": [DEVICE]}
        self.change(clients=[ours, other | {"response_types": [], "redirect_uris": []}])

    def change(self, **changes):
        self.state |= changes
        self._file.with_suffix(".new").write_text(json.dumps(self.state))
        self._file.with_suffix(".new").replace(self._file)

    def person(self, *groups, sub=None, **claims):
        """Makes or changes one, and returns their subject."""
        sub = sub or secrets.token_hex(4)
        claims = {"preferred_username": f"u{sub}", "groups": list(groups), **claims}
        self.change(people=self.state["people"] | {sub: claims})
        return sub

    def remove(self, sub):
        self.change(people={other: claims for other, claims in self.state["people"].items() if other != sub})

    def rotate(self, *, keep_the_old):
        self.change(keys=[new_key(), *self.state["keys"] * keep_the_old])

    def requests(self, line=""):
        return sum(each.startswith(line or ("GET /", "POST /")) for each in self.lab.read(self._log).splitlines())

    def token(self, sub):
        """An access token for Hotpool, as another program of the campus's gets one."""
        form = {"client_id": "notebook", "scope": "inference", "resource": "urn:hotpool"}
        device = httpx2.post(f"{self.issuer}/device/auth", data=form).json()
        self.sign_in(device["verification_uri_complete"], sub)
        form = {"client_id": "notebook", "grant_type": DEVICE, "device_code": device["device_code"]}
        return httpx2.post(f"{self.issuer}/token", data=form).json()["access_token"]

    def signed(self, sub, *, key=None, algorithm="RS256", **changes):
        """One that the provider would not give."""
        claims = {"iss": self.issuer, "aud": "hotpool", "sub": sub, "exp": time.time() + 600}
        claims |= self.state["people"][sub] | changes
        own = self.state["keys"][0]
        key = jwt.PyJWK(own).key if key is None else key
        return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm, {"kid": own["kid"]})

    def sign_in(self, url, sub, browser=None):
        """Sends each of the provider's forms, and returns the page after the last."""
        browser = browser or httpx2.Client()
        page = browser.get(url, follow_redirects=True)
        while str(page.url).startswith(self.issuer) and (form := re.search(r'<form[^>]* action="([^"]+)"', page.text)):
            assert page.status_code == 200, page.text
            fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', page.text))
            fields |= {"login": sub, "password": "any"} if fields.get("prompt") == "login" else {}
            page = browser.post(page.url.join(html.unescape(form[1])), data=fields, follow_redirects=True)
        return page

    def log_in(self, gateway, sub):
        """The reply that ends the device flow."""
        device = gateway.ask("none", "POST", "/v1/login/device", json={"provider": self.name}).json()
        self.sign_in(device["verification_uri_complete"], sub)
        return gateway.ask("none", "POST", "/v1/login/token", json={"device_code": device["device_code"]})
