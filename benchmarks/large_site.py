"""A large site's database, made with SQL alone: keys, thirty days of usage, and ended replicas. It needs SQLite."""

import asyncio
import sqlite3
import time
from contextlib import closing
from dataclasses import dataclass

from hotpool_core.calendar import DAY, HOUR, day_of
from hotpool_core.settings import load
from hotpool_gateway.accounting.usage.charging import Charging
from hotpool_gateway.storage.database import Database, sqlite_file


@dataclass
class Size:
    models: int = 300
    clusters: int = 20
    keys: int = 10_000
    requests: int = 10_000_000
    ended: int = 100_000  # replicas
    habits: int = 3  # how many models each person uses

    def part(self, divisor):
        amounts = (self.models, self.clusters, self.keys, self.requests, self.ended)
        return Size(*(max(1, amount // divisor) for amount in amounts), self.habits)


def numbers(count):
    return f"WITH RECURSIVE numbers(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count - 1})"


def fill(config, size):
    """Everyone calls at random moments, so nearly every request makes an hour's row of its own."""
    settings, span = load(config), 30 * DAY
    start = day_of(time.time()) + DAY - span  # today is whole too, as just before it is summed
    statements = [
        f"""{numbers(size.keys)} INSERT INTO keys (id, digest, name, person, admin, groups, created_at)
            SELECT 'key_' || n, n, 'user' || n, 'service:user' || n, 0, '[]', {start} + n FROM numbers""",
        f"""{numbers(size.requests)},
            who AS MATERIALIZED (
                SELECT n, abs(random()) % {size.keys} AS p, abs(random()) % {size.habits} AS h FROM numbers),
            what AS (SELECT n, p, (p * 7 + h * 31) % {size.models} AS m FROM who)
            INSERT INTO usage_requests SELECT {start} + n * {span / size.requests}, 'req_' || n, 'service:user' || p,
            'user' || p, 'group' || p % 50, 'model' || m, 'cluster' || m % {size.clusters}, '/v1/chat/completions',
            'key_' || p, 200, n % 4000, n % 900, 0, 0.1, 2, 0.3, 0, 0, 0, 'project' || p % 50 FROM what""",
        f"""INSERT INTO usage_hours SELECT CAST(time AS INT) / {HOUR} * {HOUR}, person, "group", model, cluster,
            max(name), count(*), 0, 0, sum(input_tokens), sum(output_tokens), count(*), sum(waited),
            sum(first_token_after), 0, max(project) FROM usage_requests GROUP BY 1, 2, 3, 4, 5""",
        f"INSERT INTO gpu_time SELECT DISTINCT hour, model, cluster, {HOUR} FROM usage_hours",
        f"""{numbers(size.ended)} INSERT INTO jobs (id, cluster, created_at, managed, ended_at)
            SELECT 'r-' || n, 'cluster' || n % {size.clusters}, {start} + n * {0.8 * span / size.ended}, 1,
            {start + 2 * DAY} + n * {0.8 * span / size.ended} FROM numbers""",
        f"""INSERT INTO replicas (id, job, model, state, message, created_at, ready_at, ended_at)
            SELECT id, id, 'model' || rowid % {size.models}, 'stopped', '', created_at, created_at + 60, ended_at
            FROM jobs""",
    ]
    with closing(sqlite3.connect(sqlite_file(settings), isolation_level=None)) as database:
        database.executescript("PRAGMA journal_mode=OFF; PRAGMA cache_size=-2000000; PRAGMA temp_store=MEMORY")
        for statement in statements:
            database.execute(statement)

    async def settle():  # as a running gateway would have, night by night
        async with Database.open(settings) as database:
            await Charging(database).settle()

    asyncio.run(settle())
