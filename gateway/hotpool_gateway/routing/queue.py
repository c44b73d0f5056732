"""The requests that wait for a slot: urgent ones and cut ones first, then fairly between people, then by arrival."""

import asyncio
import itertools
from collections import OrderedDict
from dataclasses import dataclass

from hotpool_gateway.routing.replica import Claim, Filter, Replica, Urgency

_PEOPLE_KEPT = 10_000

Ticket = asyncio.Future[Replica]
_Rank = tuple[Urgency, bool]
# Split by filter too, so that a request which waits for a cold cluster holds up none of its sender's others.
_Lane = tuple[_Rank, str, Filter]


@dataclass(slots=True)
class _Share:
    running: int = 0
    last_turn: int = 0


class FairQueue:
    def __init__(self) -> None:
        self._lanes: dict[_Lane, OrderedDict[Ticket, Claim]] = {}
        self._shares: OrderedDict[str, _Share] = OrderedDict()
        self._turns = itertools.count(1)
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def everyone(self) -> list[tuple[Ticket, Claim]]:
        return [entry for lane in self._lanes.values() for entry in lane.items()]

    def add(self, ticket: Ticket, claim: Claim) -> None:
        self._lanes.setdefault(_lane(claim), OrderedDict())[ticket] = claim
        self._length += 1

    def discard(self, ticket: Ticket, claim: Claim) -> None:
        lane = self._lanes.get(key := _lane(claim))
        if lane and lane.pop(ticket, None):
            self._length -= 1
            if not lane:
                del self._lanes[key]

    def heads(self) -> list[tuple[Ticket, Claim]]:
        """The first of each lane. Whoever holds fewest slots goes first, then whoever was served longest ago."""

        def rank(lane: _Lane) -> tuple[_Rank, int, int]:
            share = self._shares.get(lane[1]) or _Share()
            return lane[0], share.running, share.last_turn

        return [next(iter(self._lanes[lane].items())) for lane in sorted(self._lanes, key=rank)]

    def displaced_by(self, claim: Claim) -> tuple[Ticket, Claim] | None:
        """Who must leave a full queue for this claim: the last of a less urgent lane, or of a much longer one."""
        lane = max(self._lanes, key=lambda lane: (lane[0], len(self._lanes[lane])))
        own = len(self._lanes.get(_lane(claim), ()))
        if (lane[0], len(self._lanes[lane])) <= (claim.rank, own + 1):
            return None
        return next(reversed(self._lanes[lane].items()))

    def note_taken(self, person: str) -> None:
        if not (share := self._shares.get(person)):
            share = self._shares[person] = _Share()
            if len(self._shares) > _PEOPLE_KEPT:
                self._shares.popitem(last=False)
        share.running += 1
        share.last_turn = next(self._turns)
        self._shares.move_to_end(person)

    def note_released(self, person: str) -> None:
        if (share := self._shares.get(person)) and share.running:
            share.running -= 1


def _lane(claim: Claim) -> _Lane:
    return claim.rank, claim.person, claim.filter
