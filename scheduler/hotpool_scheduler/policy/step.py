"""One step of the policy."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator

from hotpool_core.replicas import State
from hotpool_core.settings import Settings
from hotpool_scheduler.decisions import Decision, Hold, Start, Stop, span
from hotpool_scheduler.fleet import ClusterState, Snapshot, cluster_state
from hotpool_scheduler.outlook import Outlook
from hotpool_scheduler.policy.handover import Departure
from hotpool_scheduler.policy.offers import Offers
from hotpool_scheduler.policy.placement import Choice, Option, Placer
from hotpool_scheduler.policy.room import Room
from hotpool_scheduler.policy.roster import Roster, Scene
from hotpool_scheduler.policy.sizing import idle_for
from hotpool_scheduler.replica_record import ReplicaRecord

HALTED = "its new settings failed, so the roll-out has stopped and the last good ones stay in use"


class Step:
    def __init__(self, settings: Settings, offers: Offers, snapshot: Snapshot, now: float) -> None:
        states = {name: cluster_state(settings, snapshot, name, now) for name in settings.clusters}
        self._now = now
        self._room = Room(settings, snapshot)
        self._outlook = Outlook(settings, snapshot, now)
        self._placer = Placer(settings, states, self._room, self._outlook, now)
        self._orphans: list[ReplicaRecord] = []
        history: dict[str, list[ReplicaRecord]] = defaultdict(list)
        for replica in snapshot.replicas:
            if not _in_settings(settings, offers, replica):
                self._orphans.append(replica)
            elif replica.managed:
                history[replica.model].append(replica)
        up = [name for name, state in states.items() if state is ClusterState.UP]
        scene = Scene(
            settings, snapshot, now, offers, states, sorted(up, key=self._outlook.queue_wait), self._outlook, self._room
        )
        self._rosters = [Roster(name, history[name], scene) for name in settings.models if offers.gpus(name)]

    def decisions(self) -> Iterator[Decision]:
        for replica in self._orphans:
            if replica.active and not replica.is_probe:
                yield self._stop(replica, f"the settings no longer have {replica.model} on {replica.cluster}")
        for roster in self._rosters:
            yield from self._shrink(roster)
        # When room is short, it goes first to those who wait, then to promises, then to batches, and last to guesses.
        self._rosters.sort(
            key=lambda r: (
                not r.starving,
                not r.has_waiting_users,
                len(r.staying) >= r.size.firm,
                len(r.staying) >= r.size.working,
            )
        )
        for roster in self._rosters:
            yield from self._serve_confined(roster)
            yield from self._grow(roster)
        for roster in self._rosters:
            yield from self._hedge(roster)
            if roster.halted:
                yield Hold(roster.model, HALTED)

    def _shrink(self, roster: Roster) -> Iterator[Stop]:
        keep = roster.size.keep
        yield from (self._stop(replica, reason) for replica, reason in roster.doomed)
        if not keep.replicas:  # otherwise they keep their place in the queue
            yield from (self._stop(replica, keep.reason) for replica in roster.unseen)

        # These are never stopped, or two groups that share no cluster would take turns at stopping each other's.
        reserved = self._kept_for_confined(roster)
        others = keep.replicas - sum(replica in reserved and replica.state is State.READY for replica in roster.staying)
        for replica in [replica for replica in roster.staying if replica not in reserved][max(0, others) :]:
            roster.staying.remove(replica)
            yield self._stop(replica, keep.reason)

        ready = [replica for replica in roster.staying if replica.state is State.READY]
        successors = {replica.replaces: replica.id for replica in ready}
        # Those that have been replaced go first, so that none of them is counted as a reason to stop another.
        for replica, end in sorted(roster.retiring, key=lambda pair: pair[0].id not in successors):
            if replica.id in successors:
                reason = f"{end.reason}, and {successors[replica.id]} has taken over"
            elif len(ready) + len(roster.retiring) > keep.replicas and replica not in reserved:
                reason = f"{end.reason}, and it is no longer needed"
            else:
                continue
            roster.retiring.remove((replica, end))
            yield self._stop(replica, reason)

    def _kept_for_confined(self, roster: Roster) -> list[ReplicaRecord]:
        """Some requests may use only certain clusters: by their own header, or by their caller's rights."""
        kept: list[ReplicaRecord] = []
        for allowed, last_request_at in roster.confined.items():
            there = [r for r in (*roster.staying, *(pair[0] for pair in roster.retiring)) if r.cluster in allowed]
            coming = there and all(replica.state is not State.READY and not replica.replaces for replica in there)
            if last_request_at is None or coming or not idle_for(roster.limits.idle, last_request_at, there, self._now):
                best = there[:1]
                kept += [r for r in there if r not in kept and (r in best or r.id == best[0].replaces)]
        return kept if roster.limits.max != 0 else []

    def _serve_confined(self, roster: Roster) -> Iterator[Decision]:
        for allowed, last_request_at in roster.confined.items():
            if not allowed.isdisjoint(roster.present):
                continue
            leaving = next((pair for pair in roster.without_successor() if pair[0].cluster in allowed), None)
            in_use = last_request_at is None or self._now - last_request_at < roster.limits.idle
            if leaving and in_use:
                yield from self._hand_over(roster, *leaving, among=allowed)
            elif last_request_at is None and roster.limits.max != 0:
                # At the maximum it is a move: the replica that nobody is confined to stops when this one is ready.
                reserved = sum(replica in roster.staying for replica in self._kept_for_confined(roster))
                if roster.limits.max is not None and reserved + len(roster.coming) >= roster.limits.max:
                    yield Hold(
                        roster.model, f"requests wait for another cluster, but `replicas.max` is {roster.limits.max}"
                    )
                elif roster.may_grow():
                    yield from self._add(
                        roster, "requests wait that may use no other replica", firm=True, among=allowed
                    )

    def _grow(self, roster: Roster) -> Iterator[Decision]:
        size, leaving = roster.size, list(roster.without_successor())
        # What is worth keeping is worth a successor.
        wanted = max(size.start.replicas, min(size.keep.replicas, len(roster.present) + len(leaving)))
        while (count := len(roster.present)) < wanted and roster.may_grow():
            if leaving:
                yield from self._hand_over(roster, *leaving.pop(0))
            else:
                yield from self._add(
                    roster, size.start.reason, firm=count < size.working, among=roster.short_of_replicas()
                )
            if len(roster.present) == count:
                return

    def _add(
        self, roster: Roster, reason: str, *, firm: bool, among: Collection[str] | None = None
    ) -> Iterator[Decision]:
        choice = self._place(roster, among)
        if choice.chosen:
            yield self._start(roster, choice.chosen, reason)
        elif firm:
            yield from self._make_room(roster, choice)

    def _hand_over(
        self, roster: Roster, replica: ReplicaRecord, end: Departure, among: Collection[str] | None = None
    ) -> Iterator[Decision]:
        if not roster.may_grow():
            return
        choice = self._place(roster, among, outlasting=end.at if end.at < math.inf else -math.inf)
        if choice.chosen:
            yield self._start(roster, choice.chosen, f"it succeeds {replica.id}: {end.reason}", replaces=replica.id)
            return
        firm = among is not None or len(roster.present) < roster.size.working
        own = next((option for option in choice.capped if option.cluster == replica.cluster), None)
        if own and roster.may_drain_first(end) and self._only_its_own_room(own, replica, roster, firm=firm):
            yield self._stop(replica, f"{end.reason}, and it must drain before its successor starts: {choice.why_not}")
        elif firm:
            yield from self._make_room(roster, choice, f"{replica.id} has no successor")

    def _only_its_own_room(self, option: Option, replica: ReplicaRecord, roster: Roster, *, firm: bool) -> bool:
        if self._room.fits_soon(option.cluster, option.gpus) or (firm and self._spare_on(option, roster)):
            return False
        return self._room.fits_soon(option.cluster, option.gpus, [replica])

    def _make_room(self, roster: Roster, choice: Choice, what: str = "no replica can start") -> Iterator[Decision]:
        """Other models yield what they can spare. The room is then spoken for, so that no other start takes it."""
        for option in choice.capped:
            soon = self._room.fits_soon(option.cluster, option.gpus)
            if soon or (spare := self._spare_on(option, roster)):
                for owner, replica in [] if soon else spare:
                    owner.staying.remove(replica)
                    yield self._stop(replica, f"it yields to {roster.model}, which needs its room on {option.cluster}")
                self._room.take(roster.model, option.cluster, option.gpus)
                roster.coming.append(option.cluster)
                yield Hold(roster.model, f"it waits for a replica on {option.cluster} to drain: {choice.why_not}")
                return
        yield Hold(roster.model, f"{what}: {choice.why_not}")

    def _spare_on(self, option: Option, needy: Roster) -> list[tuple[Roster, ReplicaRecord]]:
        """Replicas of other models, the longest unused first, whose end would make room; or none."""
        chosen: list[tuple[Roster, ReplicaRecord]] = []
        for owner in sorted(self._rosters, key=lambda r: (r.demand.load > 0, r.demand.last_request_at or 0)):
            kept = owner.size.firm if len(needy.present) < needy.size.firm else owner.size.working
            spare = len(owner.staying) - (owner.size.floor if needy.starving else kept)
            if owner is needy or spare <= 0:
                continue
            for replica in [replica for replica in reversed(owner.staying) if replica.cluster == option.cluster][
                :spare
            ]:
                chosen.append((owner, replica))
                if self._room.fits_soon(option.cluster, option.gpus, [replica for _, replica in chosen]):
                    return self._without_bystanders(chosen, option)
        return []

    def _without_bystanders(
        self, chosen: list[tuple[Roster, ReplicaRecord]], option: Option
    ) -> list[tuple[Roster, ReplicaRecord]]:
        """A large replica may make room by itself, and spare the small ones that were chosen before it."""
        for pair in chosen[:-1]:
            rest = [other for other in chosen if other is not pair]
            if self._room.fits_soon(option.cluster, option.gpus, [replica for _, replica in rest]):
                chosen = rest
        return chosen

    def _hedge(self, roster: Roster) -> Iterator[Start]:
        if (patience := roster.limits.hedge_after) is None:
            return
        racing = {replica.races for replica in roster.seconds}
        for replica in roster.staying:
            if replica.running_since is not None or replica.for_batches or replica.races or replica.id in racing:
                continue
            waited = self._now - replica.created_at
            if waited >= patience or (replica.expected_start or 0) - replica.created_at > patience:
                confined = [allowed for allowed in roster.confined if replica.cluster in allowed]
                others = set(roster.gpus).intersection(*confined) - {replica.cluster}
                if option := self._place(roster, others).chosen:
                    reason = f"{replica.id} queues on {replica.cluster} for over {span(patience)}"
                    yield self._start(roster, option, reason, replaces=replica.replaces, races=replica.id)

    def _place(self, roster: Roster, among: Collection[str] | None, *, outlasting: float = -math.inf) -> Choice:
        gpus = roster.gpus if among is None else {name: count for name, count in roster.gpus.items() if name in among}
        return self._placer.place(roster.model, gpus, roster.history, roster.present, outlasting=outlasting)

    def _start(
        self, roster: Roster, option: Option, reason: str, *, replaces: str | None = None, races: str | None = None
    ) -> Start:
        for_batches = roster.next_is_for_batches and not (roster.has_waiting_users or races)
        self._room.take(roster.model, option.cluster, option.gpus)
        roster.coming.append(option.cluster)
        roster.succeeded.add(replaces)
        reason += f"; expected ready in {span(option.wait)}"
        return Start(
            roster.model,
            option.cluster,
            reason,
            roster.version_for(option.cluster),
            option.gpus,
            replaces,
            races,
            for_batches,
        )

    def _stop(self, replica: ReplicaRecord, reason: str) -> Stop:
        self._room.leave(replica)
        return Stop(replica, reason)


def _in_settings(settings: Settings, offers: Offers, replica: ReplicaRecord) -> bool:
    if replica.model not in settings.models:
        return False
    return not replica.managed or replica.cluster in offers.gpus(replica.model)
