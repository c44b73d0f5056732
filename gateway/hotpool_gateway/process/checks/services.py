"""The whole check, and its steps for what the gateway itself uses."""

import asyncio
import os
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, closing, nullcontext

from hotpool_core.environment import filled
from hotpool_core.errors import ApiError, HotpoolError
from hotpool_core.replicas import Assignment
from hotpool_core.secrets import without_credentials
from hotpool_core.settings import Server, Settings
from hotpool_endpoints.engines.install import find_program
from hotpool_gateway.accounting.limits.counters import CountersUnavailable, Share
from hotpool_gateway.accounting.limits.redis_counters import RedisCounters
from hotpool_gateway.agents import tool_servers
from hotpool_gateway.control.admission import redis_conflict
from hotpool_gateway.control.peers import Peers
from hotpool_gateway.control.redis_mark import redis_mark, redis_of
from hotpool_gateway.control.replicas import ReplicaRecords
from hotpool_gateway.identity.globus_setup import Registration
from hotpool_gateway.links.direct import DirectUpstream
from hotpool_gateway.process import deployment
from hotpool_gateway.process.checks.clusters import ClusterCheck
from hotpool_gateway.process.checks.finding import Finding, attempt
from hotpool_gateway.process.server import tls_context
from hotpool_gateway.storage import migrations
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.facts import SqlSharedState
from hotpool_scheduler.sites import Sites

_OPEN_PORT = "other users of its node can call it. Use `{socket}`, or give it `{key}` in its `env`"


@asynccontextmanager
async def open_sites(settings: Settings) -> AsyncIterator[tuple[Sites, Database]]:
    """For a command beside the gateway. Its jobs get a name of their own, or the gateway would cancel them."""
    async with deployment.opened(settings, any_release=True) as database:
        shared = SqlSharedState(database)
        with closing(Sites(settings, shared, f"{await _deployment(database, settings)} check")) as sites:
            yield sites, database


async def check(settings: Settings, *, launch_within: float | None = None) -> AsyncIterator[Finding]:
    yield (database_works := await attempt("database", _database(settings)))
    if database_works.ok:
        yield (database_works := await attempt("data folder", _folder(settings)))
    if database_works.ok and (news := await _news(settings)):
        yield Finding("deployment", True, news, warns=True)
    if settings.redis:
        yield (redis_works := await attempt("Redis", _redis(settings.redis.get_secret_value())))
        if database_works.ok and redis_works.ok:
            yield await attempt("Redis, beside other gateways", _same_redis(settings))
    if settings.auth.globus:
        yield await attempt("Globus Auth", asyncio.to_thread(Registration(settings.auth.globus).verify))
    if settings.tls:
        yield await attempt("TLS", _tls(settings))
    for name, model in settings.models.items():
        for server in model.urls:
            yield await attempt(f"{name} at {without_credentials(server.url)}", _server(server, name))
        for cluster in settings.placements(name):
            if _is_open_to_the_node(settings.assignment("check", name, cluster)):
                yield Finding(f"{name} on {cluster}", True, _OPEN_PORT, warns=True)
            if settings.clusters[cluster].scheduler == "local":
                yield await attempt(f"{name} on {cluster}", _local_engine(settings, name, cluster))
    for name, tool_server in settings.tool_servers.items():
        if tool_server.allow is None and not any(name in agent.tool_servers for agent in settings.agents.values()):
            yield Finding(f"tool server {name}", False, "Nobody can use it. Give it an `allow`, or add it to an agent.")
        else:
            yield await attempt(f"tool server {name}", _tool_server(tool_servers.Server(name, tool_server)))
    if database_works.ok:
        async with open_sites(settings) as (sites, database):
            for name, site in settings.clusters.items():
                if site.scheduler != "local":
                    async for finding in ClusterCheck(name, settings, sites, ReplicaRecords(database)).run(
                        launch_within
                    ):
                        yield finding


async def _deployment(database: Database, settings: Settings) -> str:
    """A copy, and a database that has not served, have no id of their own until a gateway starts."""
    known = await SqlSharedState(database).recall(deployment.ID)
    return known if known and not await deployment.is_away(database, settings) else secrets.token_hex(8)


async def _database(settings: Settings) -> str:
    async with Database.as_it_is(settings) as database:
        found = "SQLite, writable" if database.is_sqlite else "PostgreSQL, writable"
        if await database.revision() in migrations.revisions()[:-1]:
            found += "; an older release's, which `hotpool serve` will migrate"
        return found


async def _folder(settings: Settings) -> str:
    async with Database.as_it_is(settings) as database:
        await deployment.require_together(database, settings.data_dir)
        if await deployment.is_away(database, settings):
            deployment.require_original_elsewhere(settings.data_dir)
    return f"{settings.data_dir} goes with the database"


async def _news(settings: Settings) -> str | None:
    async with Database.as_it_is(settings) as database:
        async with database.snapshot() as connection:
            if not await deployment.has_served(connection):
                return "it is new. If you have served before, check `data_dir` and `database`"
        away = await deployment.is_away(database, settings)
    return "it was copied or moved, so `hotpool serve` will start its own replicas" if away else None


async def _same_redis(settings: Settings) -> str:
    async with Database.as_it_is(settings) as database, redis_of(settings) or nullcontext() as redis:
        if not (others := await Peers(database).living()):
            return "none runs"
        mark = await redis_mark(redis, str(await SqlSharedState(database).recall(deployment.ID)))
    for other in others:
        if conflict := redis_conflict(mark, other):
            raise HotpoolError(f"A gateway runs on {other.host}. {conflict}")
    return "none uses another"


async def _redis(url: str) -> str:
    async with aclosing(RedisCounters(url, "check")) as counters:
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


async def _tool_server(server: tool_servers.Server) -> str:
    try:
        tools = await server.tools()
    except ApiError:
        raise HotpoolError("It does not list its tools. Check `url` and `headers`.") from None
    settings = server.settings
    named = [*settings.speculate, *settings.pure] if settings.tools is None else settings.tools
    if missing := sorted(named - tools.keys()):
        raise HotpoolError(f"The settings name tools that it does not offer: {', '.join(missing)}.")
    return f"tools offered: {len(tools)}"


def _is_open_to_the_node(assignment: Assignment) -> bool:
    words = " ".join([*assignment.command, *assignment.args]) if assignment.command else ""
    return "{port}" in words and not any("{key}" in value for value in assignment.env.values())


async def _local_engine(settings: Settings, model: str, cluster: str) -> str:
    assignment = settings.assignment("check", model, cluster)
    program = (
        assignment.container or assignment.command or [assignment.executable or find_program(assignment.engine)]
    )[0]
    env = os.environ | filled(settings.clusters[cluster].env, os.environ)
    path = (env | filled(assignment.environment, env)).get("PATH")
    if found := shutil.which(program, path=path):
        return f"runs {found}"
    advice = "Check `command`." if assignment.command else "Set `executable`, or run `hotpool engines install`."
    raise HotpoolError(f"`{program}` was not found. {advice}")
