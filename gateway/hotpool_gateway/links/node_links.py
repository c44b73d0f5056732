"""The links that nodes hold to this process."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from hotpool_core.link.channel import Channel
from hotpool_core.link.frames import ToGateway
from hotpool_core.replicas import State
from hotpool_gateway.links.node_link import NodeLink
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.replica import Replica
from hotpool_scheduler.replica_record import ReplicaRecord


class LinkHost(Protocol):
    """Whoever knows which nodes are ours, and what each should run."""

    links: "NodeLinks"

    def view(self) -> FleetView: ...

    async def admit_node(self, credential: str, token: str) -> ReplicaRecord | None: ...

    async def note_joined(self, replica: str) -> None: ...

    async def serve_link(self, record: ReplicaRecord, channel: Channel[ToGateway], heartbeat: float) -> str | None:
        """Returns when the link ends: with the reason, if the node is to be disowned."""


class NodeLinks:
    def __init__(self, process: str) -> None:
        self.process = process
        self._processes = [process]  # those that take new requests
        self._linked_elsewhere: Collection[str] = ()  # replicas
        self._links: dict[str, NodeLink] = {}
        self._unlinked_since: dict[str, float] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._links)

    def is_linked(self, replica: str) -> bool:
        """To any process."""
        return replica in self._links or replica in self._linked_elsewhere

    def note_peers(self, serving: Sequence[str], linked_to_them: Collection[str]) -> None:
        """The nodes are told which processes there are, so that they dial until they have a link to each."""
        self._linked_elsewhere = linked_to_them
        if self._processes != (processes := sorted([self.process, *serving])):
            self._processes = processes
            for link in self._links.values():
                link.introduce(processes)

    def replica(self, replica: str) -> Replica | None:
        link = self._links.get(replica)
        return link.replica if link else None

    async def serve(self, link: NodeLink, heartbeat: float) -> str | None:
        link.welcome(heartbeat, self.process, self._processes)
        replica = link.replica.id
        if earlier := self._links.get(replica):  # the node noticed its loss before we did
            earlier.close()
        self._links[replica] = link
        self._unlinked_since.pop(replica, None)
        try:
            return await link.run()
        finally:
            if self._links.get(replica) is link:
                del self._links[replica]

    def follow(self, stored: Sequence[ReplicaRecord]) -> dict[str, float]:
        """Tell the nodes what their records say. Returns since when each that has joined has had no link."""
        for record in stored:
            self.tell(record.id, record.state)
        unlinked = (r.id for r in stored if r.joined_at and not r.state.ended and not self.is_linked(r.id))
        self._unlinked_since = {replica: self._unlinked_since.get(replica, time.time()) for replica in unlinked}
        return dict(self._unlinked_since)

    def tell(self, replica: str, stored: State) -> None:
        """The record rules. `follow` repeats this, for a node that had no link when its record changed."""
        if link := self._links.get(replica):
            if stored.ended:
                link.close(disown=f"its replica has {stored}")
            elif stored is State.DRAINING and link.replica.status.state is not State.DRAINING:
                link.drain()
