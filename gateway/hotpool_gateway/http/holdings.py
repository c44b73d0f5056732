"""What each person's requests hold of this process: their number, their bytes in memory, and its time."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass

from hotpool_core.errors import ApiError, unavailable
from hotpool_gateway.http.pacing import give_way

_SHARES = 8  # one person may hold this part of the memory
_SMALL = 16 << 10  # a request that holds less is never refused for want of memory
_SEATS, _LONGEST_SITTING = 2, 0.25


@dataclass(slots=True)
class _Share:
    requests: int = 0
    size: int = 0
    turns: asyncio.Lock | None = None
    seats: asyncio.Semaphore | None = None


class Holdings:
    def __init__(self, *, requests_each: int, largest_body: int, memory: int) -> None:
        self.size = 0
        self.shares: dict[str, _Share] = {}
        self.configure(requests_each=requests_each, largest_body=largest_body, memory=memory)

    def configure(self, *, requests_each: int, largest_body: int, memory: int) -> None:
        self.requests_each = requests_each
        self.largest_body = largest_body
        self.memory = max(memory, largest_body)
        self.memory_each = max(memory // _SHARES, largest_body)


class Holding:
    """One request's part, from when its person is known until its reply has left. It must be closed."""

    __slots__ = ("_person", "_share", "_size", "everyones")

    def __init__(self, everyones: Holdings, person: str) -> None:
        share = everyones.shares.get(person) or everyones.shares.setdefault(person, _Share())
        if share.requests >= everyones.requests_each:
            raise _too_many(f"You have {share.requests:,} requests open.", "too_many_open_requests")
        share.requests += 1
        self.everyones, self._person, self._share, self._size = everyones, person, share, 0

    def take(self, size: int) -> None:
        """Count so many more bytes. Raises `ApiError` if there is no room for them."""
        everyones, share = self.everyones, self._share
        if self._size < 0:  # a turn of an agent's has outlasted its request
            return
        self._size += size
        share.size += size
        everyones.size += size
        if self._size <= _SMALL:
            return
        if share.size > everyones.memory_each and share.requests > 1:
            problem = f"Your open requests and unread replies are over {everyones.memory_each:,} bytes together."
            raise _too_many(problem, "too_much_held")
        if everyones.size > everyones.memory and everyones.size > self._size:
            raise unavailable("The gateway holds too many large requests. Try again.", code="gateway_full")

    async def turn(self) -> None:
        """As `give_way`, but one person's requests stand in that line one at a time."""
        turns = self._share.turns = self._share.turns or asyncio.Lock()
        async with turns:
            await give_way()

    @asynccontextmanager
    async def seat(self) -> AsyncIterator[None]:
        """For work of many turns. One person's is done two at a time, but what takes long holds up no other."""
        seats = self._share.seats = self._share.seats or asyncio.Semaphore(_SEATS)
        await seats.acquire()
        with ExitStack() as once:
            once.callback(seats.release)
            once.callback(asyncio.get_running_loop().call_later(_LONGEST_SITTING, once.close).cancel)
            await self.turn()
            yield

    def close(self) -> None:
        everyones, share = self.everyones, self._share
        everyones.size -= self._size
        share.size -= self._size
        share.requests -= 1
        self._size = -1
        if not share.requests:
            del everyones.shares[self._person]


def _too_many(problem: str, code: str) -> ApiError:
    return ApiError(429, f"{problem} Send fewer at once.", code=code, headers={"retry-after": "2"})
