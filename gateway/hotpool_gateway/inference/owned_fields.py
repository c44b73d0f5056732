"""The values of the request fields that the gateway owns, and that no client may set as it likes."""

import hmac
from functools import lru_cache
from typing import Any

from hotpool_gateway.inference.call import Call
from hotpool_gateway.routing.listing import Listing

_PRIORITY_STEP = 1000


class OwnedFields:
    def __init__(self, salt_key: bytes) -> None:
        self._salt_key = salt_key
        self._own_salt = lru_cache(maxsize=10_000)(self._salt)

    def of(self, call: Call, model: Listing) -> dict[str, Any]:
        """Each is sent only to an engine that accepts it."""
        fields: dict[str, Any] = {}
        if not call.dialect.uses_model or call.dialect.by_time:
            return fields
        # With a shared prefix cache, the time to the first token tells whether someone else has sent a prompt.
        # A key made for certain models is handed out, so its holder counts as someone else.
        caller, given = call.caller, call.body.fields
        who = f"{caller.person}\1{caller.confined_key}" if caller.confined_key else caller.person
        if "cache_salt" in given and (theirs := call.body.get("cache_salt", str)):
            fields["cache_salt"] = self._salt(f"{who}\0{theirs}")
        elif not model.settings.share_prefix_cache:
            fields["cache_salt"] = self._own_salt(who)
        # Lower goes first, so anyone may give way, and only an admin may push ahead.
        if "priority" in given and (priority := call.body.get("priority", int)) and (priority > 0 or caller.admin):
            fields["priority"] = priority
        if call.in_background:
            fields["priority"] = max(fields.get("priority", 0), call.urgency * _PRIORITY_STEP)
        return fields

    def _salt(self, text: str) -> str:
        return hmac.digest(self._salt_key, text.encode(), "sha256").hex()[:32]
