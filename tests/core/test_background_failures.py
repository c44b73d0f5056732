"""No task's error is dropped."""

import asyncio

import pytest

from hotpool_core import tasks
from hotpool_core.tasks import first_of, in_background


async def fail(kind=ValueError):
    raise kind("the cause")


async def fail_when_cancelled():
    try:
        await asyncio.Event().wait()
    finally:
        raise OSError("in cleaning up")


async def await_what_was_cancelled():
    (future := asyncio.get_running_loop().create_future()).cancel()
    await future


def logged(caplog):
    return [(record.args[0], type(record.exc_info[1])) for record in caplog.records if record.name == tasks.__name__]


@pytest.mark.parametrize(("work", "kind"), [(fail, ValueError), (await_what_was_cancelled, RuntimeError)])
async def test_a_failure_in_the_background_is_logged_and_ends_the_block(caplog, work, kind):
    with pytest.raises(kind):
        async with asyncio.timeout(5), in_background(asyncio.Event().wait(), work()) as (other, _):
            await asyncio.Event().wait()
    assert logged(caplog) == [(work.__name__, kind)]
    assert other.cancelled()
    assert not asyncio.current_task().cancelling()


async def test_work_that_ends_well_or_is_cancelled_leaves_the_block_alone(caplog):
    async with in_background(asyncio.sleep(0), asyncio.Event().wait()) as started:
        started[1].cancel()
        await asyncio.wait(started)
    assert logged(caplog) == []


async def test_a_cancellation_from_outside_is_not_lost_to_a_failure():
    async def cancel_and_fail():
        holder.cancel()
        await fail()

    async def hold():
        async with in_background(cancel_and_fail()):
            await asyncio.Event().wait()

    await asyncio.wait([holder := asyncio.create_task(hold())])
    assert holder.cancelled()


async def test_a_failure_while_the_block_ends_is_logged(caplog):
    async with in_background(fail_when_cancelled()):
        await asyncio.sleep(0)
    assert logged(caplog) == [("fail_when_cancelled", OSError)]


async def test_the_first_to_end_gives_its_error_and_other_kinds_of_error_are_logged(caplog):
    with pytest.raises(ValueError, match="the cause"):
        await first_of(fail(), fail(), fail(KeyError), fail_when_cancelled())
    assert logged(caplog) == [("fail", KeyError), ("fail_when_cancelled", OSError)]


async def test_a_task_that_nobody_awaits_logs_its_failure_at_once(caplog):
    await asyncio.wait([tasks.spawn(fail())])
    assert logged(caplog) == [("fail", ValueError)]
