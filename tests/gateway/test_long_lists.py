"""Lists that do not fit in one page, or in one step of the event loop."""

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.parser import text_string_to_metric_families

from hotpool_core.replicas import State
from hotpool_gateway.admin.paging import page_of
from hotpool_gateway.control.jobs import JobRecords
from hotpool_gateway.control.replicas import ReplicaRecords
from hotpool_gateway.control.tables import jobs, replicas
from hotpool_gateway.process.metrics import as_text


async def test_pages_have_each_replica_and_job_once_and_the_live_ones_first(database):
    records = ReplicaRecords(database)
    made = [await records.add("m", "c") for _ in range(8)]
    await records.advance(await records.add("m", "elsewhere"), State.STOPPED)
    for replica in made[2:7]:
        await records.advance(replica, State.STOPPED)
    for table in (jobs, replicas):
        await database.change(table.update().where(table.c.id.in_(made[3:6])).values(ended_at=5))

    async def jobs_of(**options):
        return (await JobRecords(database).with_replicas(**options))[0]

    for read in (records.recent, jobs_of):
        pages, fields = [], {"has_more": True, "last_id": None}
        while fields["has_more"]:
            page, fields = page_of(await read(ended_since=0, most_ended=3, after=fields["last_id"], cluster="c"), 2)
            pages.append([record.id for record in page])
        assert (pages[0], [len(page) for page in pages]) == ([*made[:3], *made[6:]], [5, 2, 1])
        assert sorted(name for page in pages for name in page) == sorted(made)


async def test_metrics_that_are_written_in_steps_read_the_same():
    registry = CollectorRegistry()
    counter, histogram = (kind(kind.__name__, "?", ["model"], registry=registry) for kind in (Counter, Histogram))
    for model in range(100):
        counter.labels(model).inc()
        histogram.labels(model).observe(model)

    def samples(text):
        return sorted(str(each) for family in text_string_to_metric_families(text.decode()) for each in family.samples)

    text = await as_text(registry.collect())
    assert samples(text) == samples(generate_latest(registry))
    assert text.count(b"# TYPE Histogram ") == 1
