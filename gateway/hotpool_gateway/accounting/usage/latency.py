"""How long each model's answered, interactive requests took, five minutes to a row."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import sqlalchemy as sa

from hotpool_gateway.accounting.usage.tables import BATCH_ROUTE, UsageRecord
from hotpool_gateway.storage.database import metadata
from hotpool_scheduler.load_history import SLOT

SUMS = ("requests", "streams", "duration", "waited", "first_token_after")

latency = sa.Table(
    "latency",
    metadata,
    sa.Column("model", sa.Text, primary_key=True),
    sa.Column("time", sa.BigInteger, primary_key=True),
    *(sa.Column(name, sa.BigInteger, nullable=False) for name in SUMS[:2]),
    *(sa.Column(name, sa.Double, nullable=False) for name in SUMS[2:]),
)


def latency_rows(records: Iterable[UsageRecord]) -> list[dict[str, Any]]:
    slots: dict[tuple[str, int], dict[str, float]] = defaultdict(lambda: dict.fromkeys(SUMS, 0))
    for record in records:
        if record.status == 200 and record.route != BATCH_ROUTE:
            slot = slots[record.model, int(record.time) // SLOT * SLOT]
            slot["requests"] += 1
            slot["duration"] += record.duration
            slot["waited"] += record.waited
            if record.first_token_after is not None:
                slot["streams"] += 1
                slot["first_token_after"] += record.first_token_after
    return [{"model": model, "time": time, **slots[model, time]} for model, time in sorted(slots)]
