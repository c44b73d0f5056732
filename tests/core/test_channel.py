import asyncio

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from hotpool_core.link import frames
from hotpool_core.link.channel import TO_GATEWAY, Channel, LinkLost
from hotpool_core.tasks import in_background, wait_for


def channel_with_queues():
    sent, incoming = asyncio.Queue(), asyncio.Queue()
    return Channel(sent.put, incoming.get, TO_GATEWAY), sent, incoming


async def test_the_frames_of_one_loop_turn_leave_in_one_message():
    channel, sent, _ = channel_with_queues()
    data = [frames.Data(stream, b"token", True) for stream in range(50)]
    async with in_background(channel.run(lambda frame: None)):
        assert TO_GATEWAY.decode(await sent.get()) == [frames.Heartbeat()]
        for frame in data:
            channel.put(frame)
        assert TO_GATEWAY.decode(await sent.get()) == data


async def test_a_silent_link_is_given_up():
    channel, _, _ = channel_with_queues()
    channel.heartbeat = 0.001
    with pytest.raises(LinkLost, match="nothing was heard"):
        await channel.run(lambda frame: None)


async def test_a_bad_frame_ends_the_link():
    channel, _, incoming = channel_with_queues()
    incoming.put_nowait(msgspec.msgpack.encode([[99]]))
    with pytest.raises(LinkLost, match="bad frame"):
        await channel.run(lambda frame: None)


def test_fields_that_a_newer_release_adds_are_ignored():
    assert TO_GATEWAY.decode(msgspec.msgpack.encode([[22, 5, "new"]])) == [frames.Busy(5)]


@given(st.lists(st.builds(frames.Data, st.integers(0, 2**63), st.binary(), st.booleans())))
def test_frames_survive_the_wire(sent):
    assert TO_GATEWAY.decode(msgspec.msgpack.encode(sent)) == sent


async def test_a_cancellation_that_comes_just_as_the_awaited_work_ends_is_kept():
    work = asyncio.get_running_loop().create_future()
    waiting = asyncio.create_task(wait_for(work, 60))
    await asyncio.sleep(0)
    work.set_result(None)
    waiting.cancel()
    await asyncio.wait([waiting])
    assert waiting.cancelled()


async def test_a_link_that_is_lost_just_as_it_is_closed_logs_no_failure(caplog):
    async def receive():
        running.cancel()
        raise LinkLost("the connection closed")

    async def send(message):
        pass

    running = asyncio.create_task(Channel(send, receive, TO_GATEWAY).run(print))
    await asyncio.wait([running])
    assert (running.cancelled(), caplog.records) == (True, [])
