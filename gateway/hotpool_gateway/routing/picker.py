"""Which replica gets a request: filter, score, pick."""

import random
import time
from collections import OrderedDict
from collections.abc import Sequence

from hotpool_gateway.routing.replica import Claim, Replica

_CONVERSATIONS_KEPT = 50_000
# A warm prefix cache is worth some imbalance: a replica is overloaded when it is past both of these.
_OVER_THE_MEAN, _OVER_THE_LEAST = 1.3, 4
_COMPARED_ALL, _SAMPLED = 32, 4


class Picker:
    def __init__(self) -> None:
        self._homes: OrderedDict[int, str] = OrderedDict()  # each conversation's last replica
        self._by_id: dict[str, Replica] = {}

    def forget(self, replica: Replica) -> None:
        self._by_id.pop(replica.id, None)

    def pick(self, replicas: Sequence[Replica], claim: Claim) -> Replica | None:
        candidates = _usable(self._sample(replicas, claim), claim) if len(replicas) > _COMPARED_ALL else []
        if not (candidates := candidates or _usable(replicas, claim)):
            return None
        now = time.monotonic()
        chosen = candidates[0]
        if len(candidates) > 1:
            home = self._home(claim, candidates)
            # A replica that fails at once always looks idle, so one that failed lately comes last. Ties take turns.
            chosen = min(candidates, key=lambda r: (r.suspect_until > now, r is not home, r.load, r.last_picked))
        chosen.last_picked = now
        if claim.conversation:
            self._remember(claim.conversation.key, chosen)
        return chosen

    def _sample(self, replicas: Sequence[Replica], claim: Claim) -> Sequence[Replica]:
        """The best of a few at random is nearly the best of all, and costs the same however many there are."""
        few = random.choices(replicas, k=_SAMPLED)
        home = claim.conversation and claim.conversation.continued and self._homes.get(claim.conversation.key)
        return [*few, self._by_id[home]] if home and home in self._by_id else few

    def _home(self, claim: Claim, candidates: Sequence[Replica]) -> Replica | None:
        """The replica that has the conversation's prefix, unless it is overloaded."""
        if not claim.conversation or not claim.conversation.continued:
            return None
        last = self._homes.get(claim.conversation.key)
        home = next((replica for replica in candidates if replica.id == last), None)
        loads = [replica.load for replica in candidates]
        limit = max(_OVER_THE_MEAN * sum(loads) / len(loads), min(loads) + _OVER_THE_LEAST)
        return home if home and home.load <= limit else None

    def _remember(self, key: int, replica: Replica) -> None:
        self._homes[key], self._by_id[replica.id] = replica.id, replica
        self._homes.move_to_end(key)
        if len(self._homes) > _CONVERSATIONS_KEPT:
            self._homes.popitem(last=False)


def _usable(replicas: Sequence[Replica], claim: Claim) -> list[Replica]:
    return [replica for replica in replicas if replica.has_room and claim.filter.passes(replica)]
