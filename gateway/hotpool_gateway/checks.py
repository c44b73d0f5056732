"""`hotpool check`: tries each service that the settings name."""

import asyncio
import os
import shutil
from collections.abc import AsyncIterator, Awaitable
from contextlib import aclosing
from dataclasses import dataclass

from hotpool_core.errors import HotpoolError
from hotpool_core.secrets import without_credentials
from hotpool_core.settings import Server, Settings
from hotpool_endpoints.engines.install import find_program
from hotpool_gateway.auth.globus_setup import Registration
from hotpool_gateway.database import Database
from hotpool_gateway.limits.counters import CountersUnavailable, Share
from hotpool_gateway.limits.redis_counters import RedisCounters
from hotpool_gateway.listening import tls_context
from hotpool_gateway.upstreams.direct import DirectUpstream


@dataclass(frozen=True)
class Finding:
    subject: str
    ok: bool
    detail: str


async def check(settings: Settings) -> AsyncIterator[Finding]:
    yield await _finding("database", _database(settings))
    if settings.redis:
        yield await _finding("Redis", _redis(settings.redis.get_secret_value()))
    if settings.auth.globus:
        yield await _finding("Globus Auth", asyncio.to_thread(Registration(settings.auth.globus).verify))
    if settings.tls:
        yield await _finding("TLS", _tls(settings))
    for name, model in settings.models.items():
        for server in model.urls:
            yield await _finding(f"{name} at {without_credentials(server.url)}", _server(server, name))
        for cluster in settings.placements(name):
            yield await _finding(f"{name} on {cluster}", _local_engine(settings, name, cluster))


async def _finding(subject: str, attempt: Awaitable[str]) -> Finding:
    try:
        return Finding(subject, True, await attempt)
    except HotpoolError as error:
        return Finding(subject, False, str(error))


async def _database(settings: Settings) -> str:
    async with Database.open(settings) as database:
        return "SQLite, writable" if database.is_sqlite else "PostgreSQL, writable"


async def _redis(url: str) -> str:
    async with aclosing(RedisCounters(url)) as counters:
        try:
            await counters.exchange("check", [Share("check", 0)])
        except CountersUnavailable as error:
            raise HotpoolError(str(error)) from None
    return "writable"


async def _tls(settings: Settings) -> str:
    assert settings.tls
    tls_context(settings.tls)
    return "the certificate and its key match"


async def _server(server: Server, model: str) -> str:
    async with aclosing(DirectUpstream(server, model)) as upstream:
        if problem := await upstream.problem():
            raise HotpoolError(problem)
    return "healthy"


async def _local_engine(settings: Settings, model: str, cluster: str) -> str:
    assignment = settings.assignment("check", model, cluster)
    program = assignment.command[0] if assignment.command else assignment.executable or find_program(assignment.engine)
    path = {**os.environ, **settings.clusters[cluster].env, **assignment.env}.get("PATH")
    if found := shutil.which(program, path=path):
        return f"runs {found}"
    advice = "Check `command`." if assignment.command else "Set `executable`, or run `hotpool engines install`."
    raise HotpoolError(f"`{program}` was not found. {advice}")
