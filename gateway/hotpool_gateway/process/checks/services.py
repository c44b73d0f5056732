"""The whole check, and its steps for what the gateway itself uses."""

import asyncio
import os
import secrets
import shutil
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, aclosing, asynccontextmanager, closing, nullcontext, suppress

from redis.exceptions import RedisError

from hotpool_core.environment import filled
from hotpool_core.errors import ApiError, HotpoolError
from hotpool_core.replicas import Assignment
from hotpool_core.secrets import without_credentials
from hotpool_core.settings import Model, Server, Settings
from hotpool_core.settings.values import nearest
from hotpool_endpoints.engines.install import find_program
from hotpool_gateway.accounting.limits.counters import CountersUnavailable, Fill, Share
from hotpool_gateway.accounting.limits.redis_counters import NO_RETRIES, RedisCounters
from hotpool_gateway.agents.tools.servers import McpServer
from hotpool_gateway.control.jobs import JobRecords
from hotpool_gateway.control.joining import redis_conflict, redis_mark
from hotpool_gateway.control.peers import Peers
from hotpool_gateway.identity.caller import IdentityUnavailable
from hotpool_gateway.identity.providers.globus_setup import Registration
from hotpool_gateway.identity.providers.oidc import OidcProvider
from hotpool_gateway.identity.providers.oidc_client import Refused
from hotpool_gateway.links.direct import DirectUpstream
from hotpool_gateway.process import deployment
from hotpool_gateway.process.checks import Finding, attempt, subject_of
from hotpool_gateway.process.checks.clusters import ClusterCheck
from hotpool_gateway.process.checks.data import check_data
from hotpool_gateway.process.checks.options import check_endpoint, check_model
from hotpool_gateway.process.checks.pools import check_pool
from hotpool_gateway.process.server import tls_context
from hotpool_gateway.storage import migrations
from hotpool_gateway.storage.data_dir import disk_problem
from hotpool_gateway.storage.database import Database
from hotpool_gateway.storage.expiring.redis_store import RedisStore, facts_of, redis_of
from hotpool_gateway.storage.expiring.store import Caps, Item, StoreUnavailable
from hotpool_gateway.storage.facts import SqlSharedState
from hotpool_scheduler.sites import Sites

_OPEN_PORT = "other users of its node can call it. Use `{socket}`, or give it `{key}` in its `env`"


async def check(settings: Settings, *, launch_within: float | None = None) -> AsyncIterator[Finding]:
    async with AsyncExitStack() as stack:
        try:
            database = await stack.enter_async_context(Database.as_it_is(settings))
            database_works = Finding("database", True, await _database(database))
        except HotpoolError as error:
            database_works = Finding("database", False, str(error))
        yield database_works
        if settings.data_dir.is_dir() and (problem := disk_problem(settings.data_dir)):
            yield Finding("disk", False, problem)
        if database_works.ok:
            yield (database_works := await attempt("data folder", _folder(database, settings)))
        if database_works.ok and (news := await _news(database, settings)):
            yield Finding("deployment", True, news, warns=True)
        if settings.redis:
            yield (redis_works := await attempt("Redis", _redis(settings)))
            if database_works.ok and redis_works.ok:
                yield await attempt("Redis, beside other gateways", _same_redis(database, settings))
        async for finding in _check_without_the_database(settings):
            yield finding
        if database_works.ok:
            sites = await stack.enter_async_context(open_sites(database, settings))
            records = JobRecords(database) if await database.revision() == migrations.revisions()[-1] else None
            for name in (name for name, cluster in settings.clusters.items() if cluster.scheduler != "local"):
                async for finding in ClusterCheck(name, settings, sites, records).run(launch_within):
                    yield finding
            for name in settings.clusters:
                async for finding in check_data(name, settings, sites.runner(name)):
                    yield finding


@asynccontextmanager
async def open_sites(database: Database, settings: Settings) -> AsyncIterator[Sites]:
    """For a command beside the gateway. Its jobs get a name of their own, or the gateway would cancel them."""
    shared = SqlSharedState(database)
    known = await shared.recall(deployment.ID)
    # A copy, and a database that has not served, have no id of their own until a gateway starts.
    own = known if known and not await deployment.is_away(database, settings) else secrets.token_hex(8)
    with closing(Sites(settings, shared, f"{own} check")) as sites:
        yield sites


async def _check_without_the_database(settings: Settings) -> AsyncIterator[Finding]:
    if settings.auth.globus:
        yield await attempt("Globus Auth", asyncio.to_thread(Registration(settings.auth.globus).verify))
    for name in settings.auth.oidc:
        yield await attempt(f"identity provider {name}", _provider(OidcProvider(name, settings.auth), settings))
    if settings.tls:
        yield await attempt("TLS", _tls(settings))
    for name, model in settings.models.items():
        for server in model.urls:
            yield await attempt(f"{name} at {without_credentials(server.url)}", _server(server, name, model))
        for cluster, index in settings.every_placement(name):
            assignment, subject = (
                settings.assignment("check", name, cluster, index=index),
                subject_of(settings, name, cluster, index),
            )
            if _is_open_to_the_node(assignment):
                yield Finding(subject, True, _OPEN_PORT, warns=True)
            if settings.clusters[cluster].scheduler == "local":
                yield await attempt(subject, _local_engine(settings, assignment))
        for finding in check_model(settings, name):
            yield finding
    for name, site in settings.clusters.items():
        for finding in (*check_pool(settings, name), *check_endpoint(name, site)):
            yield finding
    for name, tool_server in settings.tool_servers.items():
        if tool_server.allow is None and not any(name in agent.tool_servers for agent in settings.agents.values()):
            yield Finding(f"tool server {name}", False, "Nobody can use it. Give it an `allow`, or add it to an agent.")
        else:
            yield await attempt(f"tool server {name}", _tool_server(McpServer(name, tool_server)))


async def _database(database: Database) -> str:
    found = "SQLite, writable" if database.is_sqlite else "PostgreSQL, writable"
    if await database.revision() in migrations.revisions()[:-1]:
        found += "; an older release's, which `hotpool serve` will migrate"
    return found


async def _folder(database: Database, settings: Settings) -> str:
    await deployment.require_together(database, settings.data_dir)
    if await deployment.is_away(database, settings):
        deployment.require_original_elsewhere(settings.data_dir)
    return f"{settings.data_dir} goes with the database"


async def _news(database: Database, settings: Settings) -> str | None:
    async with database.snapshot() as connection:
        if not await deployment.has_served(connection):
            return "it is new. If you have served before, check `data_dir` and `database`"
    away = await deployment.is_away(database, settings)
    return "it was copied or moved, so `hotpool serve` will start its own replicas" if away else None


async def _same_redis(database: Database, settings: Settings) -> str:
    if not (others := await Peers(database).living()):
        return "none runs"
    async with redis_of(settings) or nullcontext() as redis:
        mark = await redis_mark(redis, str(await SqlSharedState(database).recall(deployment.ID)))
    for other in others:
        if conflict := redis_conflict(mark, other):
            raise HotpoolError(f"A gateway runs on {other.host}. {conflict}")
    return "none uses another"


async def _redis(settings: Settings) -> str:
    async with redis_of(settings, **NO_RETRIES) or nullcontext() as redis:
        assert redis
        try:
            facts = await facts_of(redis, "server", "cluster")
            if facts.get("cluster_enabled"):
                raise HotpoolError("It is a Redis Cluster, where no script can reach all keys. Use a single server.")
            if (version := str(facts.get("redis_version", ""))).startswith(("2.", "3.", "4.")):
                raise HotpoolError(f"It is Redis {version}, and Hotpool needs 5 or newer.")
            await RedisCounters(redis, "check").exchange("check", [Share("share", 0), Fill("fill", 0, keep=1)])
            store = RedisStore(redis, "check", "check", 1 << 20)
            await store.put("", "", {"": Item(b"", 1)}, Caps(items=1, size=1, evicts=True))
            await store.delete("", "", await store.get("", ""))
            await redis.publish("hotpool:check:notices", "")
        except (CountersUnavailable, StoreUnavailable, RedisError, OSError) as error:
            raise HotpoolError(str(error) or "It does not answer.") from None
    return "writable, and runs Hotpool's scripts"


async def _tls(settings: Settings) -> str:
    assert settings.tls
    tls_context(settings.tls)
    return "the certificate and its key match"


async def _server(server: Server, name: str, model: Model) -> str:
    async with aclosing(DirectUpstream(server, name, has_routes=bool(model.routes))) as upstream:
        if problem := await upstream.problem():
            raise HotpoolError(problem)
    return "healthy"


async def _provider(provider: OidcProvider, settings: Settings) -> str:
    try:
        published = await provider.client.look()
        with suppress(Refused):  # which shows that it knows the client
            await provider.client.refresh("not a token")
        if not published.endpoints.device_authorization_endpoint:
            return "it knows the client, but has no device flow for `hotpool login`"
        await provider.client.device_code(secrets.token_urlsafe(48))
    except (IdentityUnavailable, Refused) as failure:
        raise HotpoolError(f"It failed: {failure}") from None
    redirect = f"{settings.public_url or '<public_url, which is not set>'}/console/{provider.path}/callback"
    everyone = "" if settings.auth.allow else ". Without `auth.allow`, everyone with an account there may enter"
    return f"it knows the client. Its redirect must be {redirect}{everyone}"


async def _tool_server(server: McpServer) -> str:
    try:
        tools = await server.tools()
    except ApiError:
        raise HotpoolError(f"It does not list its tools ({server.failure}). Check `url` and `headers`.") from None
    settings = server.settings
    if missing := sorted([*(settings.tools or ()), *settings.speculate, *settings.pure] - tools.keys()):
        hint = nearest(missing[0], tools)
        raise HotpoolError(f"The settings name tools that it does not offer: {', '.join(missing)}. {hint}".strip())
    return f"tools offered: {len(tools)}"


def _is_open_to_the_node(assignment: Assignment) -> bool:
    words = " ".join([*assignment.command, *assignment.args]) if assignment.command else ""
    return "{port}" in words and not any("{key}" in value for value in assignment.env.values())


async def _local_engine(settings: Settings, assignment: Assignment) -> str:
    program = (
        assignment.container or assignment.command or [assignment.executable or find_program(assignment.engine)]
    )[0]
    env = os.environ | filled(settings.clusters[assignment.cluster].env, os.environ)
    path = (env | filled(assignment.environment, env)).get("PATH")
    if found := shutil.which(program, path=path):
        return f"runs {found}"
    advice = "Check `command`." if assignment.command else "Set `executable`, or run `hotpool engines install`."
    raise HotpoolError(f"`{program}` was not found. {advice}")
