"""Connecting to PostgreSQL by a URL as libpq takes it, directly or through a pooler such as PgBouncer."""

import re
from functools import partial
from urllib.parse import parse_qsl, unquote, urlencode

import asyncpg
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from hotpool_core.errors import HotpoolError

# A password may hold `/`, `?` or `#` as they are, which a URL parser would not allow. An option may hold an `@`.
_CREDENTIALS = r"(?![^@]*\?\w+=)(?P<user>[^:/@]*)(?::(?P<password>[^@]*))?@"
_URL = re.compile(rf"\w+://(?:{_CREDENTIALS})?(?P<place>[^?]*)\??(?P<query>.*)", re.DOTALL)
# libpq's own, which asyncpg would send to the server as settings. None of them is about safety.
_WITHOUT_EFFECT = (
    *("keepalives", "keepalives_idle", "keepalives_interval", "keepalives_count", "tcp_user_timeout"),
    *("client_encoding", "fallback_application_name", "load_balance_hosts", "sslcompression", "sslsni"),
)
_UNSUPPORTED = ("channel_binding", "gssencmode", "hostaddr", "require_auth", "requirepeer")


def postgres_engine(url: str, patience: float) -> AsyncEngine:
    parts = _parts(url)
    options = {
        name: value for name, value in parse_qsl(parts["query"].replace("+", "%2B")) if name not in _WITHOUT_EFFECT
    }
    for name in _UNSUPPORTED:
        if (value := options.pop(name, "prefer")) not in ("prefer", "disable"):
            raise HotpoolError(f"Hotpool's PostgreSQL driver has no `{name}={value}`. Take it out of `database`.")
    if not (timeout := options.pop("connect_timeout", "0")).isdecimal():
        raise HotpoolError("`connect_timeout` in `database` must be a number of seconds.")
    # A pooler may give each transaction another connection, so nothing may be kept on one: no statement has a name.
    connect = partial(
        asyncpg.connect,
        f"postgresql://{parts['place']}?{urlencode({'application_name': 'hotpool'} | options)}",
        **{name: unquote(parts[name]) for name in ("user", "password") if parts[name]},
        timeout=int(timeout) or patience,
        command_timeout=6 * patience,
        statement_cache_size=0,
    )
    unnamed = {"prepared_statement_cache_size": 0, "prepared_statement_name_func": str}
    return create_async_engine(
        "postgresql+asyncpg://",
        pool_pre_ping=True,
        hide_parameters=True,
        connect_args={"async_creator_fn": connect, **unnamed},
    )


def without_secrets(url: str) -> str:
    parts = _parts(url)
    return f"postgresql://{parts['user'] + '@' if parts['user'] else ''}{parts['place'].rpartition('@')[2]}"


def _parts(url: str) -> dict[str, str]:
    found = _URL.fullmatch(url)
    assert found, "the settings have checked its scheme"
    return found.groupdict("")
