"""Pieces that are handed over without waking their reader."""

import asyncio
from types import SimpleNamespace

import pytest

from hotpool_core.exchange import Exchange, UpstreamFailed


async def waiting(take):
    """An exchange whose reader has taken a first piece, the clock of its loop, and that reader."""
    clock = SimpleNamespace(now=1, create_future=asyncio.get_running_loop().create_future)
    clock.time = lambda: clock.now
    (exchange := Exchange(clock)).feed(b"0")
    reader = asyncio.create_task(exchange.hand_over(take))
    await asyncio.sleep(0)
    return exchange, clock, reader


async def test_pieces_that_come_together_are_joined_and_keep_their_order():
    taken = []
    exchange, clock, reader = await waiting(lambda piece: not taken.append(piece))
    for clock.now, piece in [(1, b"1"), (2, b"2"), (2, b"3"), (3, b"4")]:
        exchange.feed(piece)
    assert taken == [b"0", b"1", b"2"]
    await reader
    assert await exchange.read() == b"34"


async def test_a_reader_that_has_had_enough_or_was_cancelled_is_given_no_more():
    for stop in (lambda exchange, _: exchange.feed(b"enough"), lambda _, reader: reader.cancel()):
        exchange, clock, reader = await waiting(lambda piece: piece != b"enough")
        stop(exchange, reader)
        clock.now += 1
        exchange.feed(b"later")
        await asyncio.wait([reader])
        assert await exchange.read() == b"later"


async def test_an_error_goes_to_the_reader_and_not_to_the_carrier():
    exchange, _, reader = await waiting(lambda piece: int(piece) == 0)
    exchange.feed(b"no number")
    with pytest.raises(ValueError, match="no number"):
        await reader
    exchange, _, reader = await waiting(bool)
    exchange.fail(UpstreamFailed, "lost")
    await reader
    with pytest.raises(UpstreamFailed, match="lost"):
        await exchange.read()
