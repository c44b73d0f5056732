"""A finished call as a usage record."""

import time

from hotpool_gateway.accounting.usage.recorder import UsageRecorder
from hotpool_gateway.accounting.usage.tables import UsageRecord
from hotpool_gateway.inference.call import Call
from hotpool_gateway.routing.catalog import Catalog
from hotpool_gateway.routing.upstream import Urgency


def record_usage(recorder: UsageRecorder, catalog: Catalog, call: Call) -> None:
    if call.urgency is not Urgency.BATCH:  # a line's usage is stored with its result
        recorder.add(usage_record(catalog, call))


def usage_record(catalog: Catalog, call: Call) -> UsageRecord:
    caller, outcome = call.caller, call.outcome
    cluster = outcome.replica.cluster if outcome.replica else ""
    return UsageRecord(
        time=time.time(),
        id=call.id,
        person=caller.person,
        name=caller.name,
        group=catalog.charged_group(caller, outcome.model, cluster),
        model=outcome.model or "",
        cluster=cluster,
        route=call.dialect.path,
        key_id=caller.key_id,
        status=outcome.status,
        input_tokens=outcome.usage.input_tokens if outcome.usage else 0,
        output_tokens=outcome.usage.output_tokens if outcome.usage else 0,
        estimated=outcome.estimated,
        waited=outcome.waited,
        duration=outcome.duration,
        first_token_after=outcome.first_token_after,
    )
