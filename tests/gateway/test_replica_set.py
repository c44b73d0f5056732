"""Routing and the queue, without a server."""

import asyncio
import random
from collections import Counter
from contextlib import ExitStack

import pytest

from hotpool_core.errors import ApiError
from hotpool_core.link.frames import Status
from hotpool_core.replicas import State
from hotpool_gateway.routing.replica import Claim, Conversation, Filter, Replica, Urgency
from hotpool_gateway.routing.replica_set import ReplicaSet


def pool_of(replicas, concurrency, max_waiting=1000):
    replica_set = ReplicaSet("m", max_waiting=max_waiting)
    for number in range(replicas):
        replica_set.add(Replica(f"r{number}", "c", None, status=Status(State.READY, concurrency=concurrency)))
    return replica_set


def order_of_service(claims):
    """One slot is held by the first claim, and the others queue behind it."""
    replica_set, order = pool_of(1, 1), []
    holder, replica = claims[0], replica_set.take(claims[0])
    with ExitStack() as stack:
        turns = {stack.enter_context(replica_set.queued(claim)): claim for claim in claims[1:]}
        while True:
            replica_set.release(replica, holder)
            if not (done := [turn for turn in turns if turn.done()]):
                return order
            holder = turns.pop(*done)
            order.append(holder.person)


async def test_people_take_turns():
    assert "".join(order_of_service([Claim(person) for person in "aaaaabbc"])) == "bcabaaa"


async def test_interactive_requests_go_before_batches_and_those_before_guesses():
    claims = [Claim("x"), Claim("s", Urgency.SPECULATIVE), Claim("b", Urgency.BATCH), Claim("i"), Claim("i")]
    assert order_of_service(claims) == ["i", "i", "b", "s"]


async def test_a_request_for_a_cold_cluster_holds_up_no_other():
    assert order_of_service([Claim("a"), Claim("a", filter=Filter(cluster="cold")), Claim("a")]) == ["a"]


async def test_a_new_replica_is_filled_in_order_of_urgency():
    replica_set = pool_of(0, 0)
    with ExitStack() as stack:
        turns = [
            stack.enter_context(replica_set.queued(c)) for c in (Claim("b", Urgency.BATCH), Claim("i"), Claim("i"))
        ]
        replica_set.add(Replica("r", "c", None, status=Status(State.READY, concurrency=2)))
        assert [turn.done() for turn in turns] == [False, True, True]


async def test_whoever_fills_the_queue_is_the_one_refused():
    replica_set = pool_of(0, 0, max_waiting=3)
    with ExitStack() as stack:
        greedy = [stack.enter_context(replica_set.queued(Claim("greedy"))) for _ in range(3)]
        with pytest.raises(ApiError, match="Too many"):
            stack.enter_context(replica_set.queued(Claim("greedy")))
        modest = stack.enter_context(replica_set.queued(Claim("modest")))
        assert (greedy[-1].exception().code, modest.done(), replica_set.waiting) == ("queue_full", False, 3)


async def test_a_slot_that_comes_as_its_request_leaves_is_given_back():
    replica_set, claim = pool_of(1, 1), Claim("a")
    replica = replica_set.take(claim)
    with pytest.raises(asyncio.CancelledError), replica_set.queued(claim):  # noqa: PT012
        replica_set.release(replica, claim)
        raise asyncio.CancelledError
    assert (replica_set.running, replica_set.waiting) == (0, 0)


def test_a_conversation_stays_on_its_replica_until_that_is_overloaded():
    replica_set, turn = pool_of(4, 100), Claim("a", conversation=Conversation(1, continued=True))
    assert len({replica_set.take(turn) for _ in range(5)}) == 1
    for _ in range(75):
        replica_set.take(turn)
    assert max(replica.running for replica in replica_set.replicas) <= 1.5 * 80 / 4


@pytest.mark.parametrize("seed", range(5))
def test_conversations_that_come_and_go_keep_their_replicas_and_spread_evenly(seed):
    replica_set, draw = pool_of(4, 100), random.Random(seed)
    running, homes, stayed, served = {}, {}, [], Counter()
    for _ in range(2000):
        if (key := draw.randrange(32)) in running:
            replica_set.release(running.pop(key), Claim("a"))
            continue
        replica = running[key] = replica_set.take(Claim("a", conversation=Conversation(key, continued=key in homes)))
        stayed += [homes[key] is replica] if key in homes else []
        homes[key] = replica
        served[replica] += 1
    assert sum(stayed) >= 0.9 * len(stayed)
    assert max(served.values()) <= 1.5 * served.total() / 4


def test_a_large_pool_is_sampled_yet_stays_level_keeps_conversations_and_fills_every_slot():
    random.seed(1)
    replica_set = pool_of(200, 4)
    home = replica_set.take(Claim("p", conversation=Conversation(1, continued=False)))
    assert replica_set.take(Claim("p", conversation=Conversation(1, continued=True))) is home
    for _ in range(398):
        replica_set.take(Claim("p"))
    assert Counter(replica.running for replica in replica_set.replicas)[2] > 120
    assert all(replica_set.take(Claim("p")) for _ in range(400))
    assert replica_set.take(Claim("p")) is None
