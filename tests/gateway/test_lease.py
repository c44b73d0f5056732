import asyncio

from hotpool_core.tasks import in_background
from hotpool_gateway.control.lease import Lease, leader
from hotpool_gateway.storage.database import Deposed
from hotpool_gateway.storage.facts import facts


async def test_a_leader_whose_term_was_taken_can_write_nothing_though_it_has_not_noticed(database, monkeypatch):
    began, writes = {name: asyncio.Event() for name in "ab"}, {name: asyncio.Queue() for name in "ab"}

    async def lead(name):
        began[name].set()
        while outcome := await writes[name].get():
            write = database.change(facts.insert().values(key=str(id(outcome)), value=name))
            outcome.set_result((await asyncio.gather(write, return_exceptions=True))[0])

    async def write_as(name):
        writes[name].put_nowait(outcome := asyncio.get_running_loop().create_future())
        kept.append(outcome)
        return await outcome

    kept, paused, other = [], Lease(database, "a", term=1000), Lease(database, "b")
    monkeypatch.setattr(paused, "_renew", lambda epoch: asyncio.Event().wait())
    async with in_background(paused.run(lambda: lead("a"))):
        await began["a"].wait()
        async with in_background(other.run(lambda: lead("b"))):
            assert (await write_as("a"), other.epoch) == (1, 0)
            await database.change(leader.update().values(expires_at=0))
            await began["b"].wait()
            assert (type(await write_as("a")), await write_as("b")) == (Deposed, 1)
    assert sorted(row.value for row in await database.read(facts.select())) == ["a", "b"]


async def test_of_many_that_seek_the_lease_one_leads_and_hands_it_on(database):
    leases, began = [Lease(database, str(number), term=1000) for number in range(5)], asyncio.Queue()

    async def lead():
        began.put_nowait(None)
        await asyncio.Future()

    async with in_background(*(lease.run(lead) for lease in leases)) as seeking:
        for epoch in (1, 2):
            await began.get()
            [(holder, task)] = ((lease, task) for lease, task in zip(leases, seeking, strict=True) if lease.epoch)
            assert holder.epoch == epoch
            task.cancel()
            await asyncio.wait([task])
            await holder.give_up()
