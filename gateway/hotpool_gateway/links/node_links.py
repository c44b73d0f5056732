"""The links that nodes hold to this process."""

import time
from collections.abc import Sequence

from hotpool_core.replicas import State
from hotpool_gateway.links.node_link import NodeLink
from hotpool_gateway.routing.replica import Replica
from hotpool_scheduler.replica_record import ReplicaRecord


class NodeLinks:
    def __init__(self) -> None:
        self.process = ""  # its name among several
        self.processes: list[str] = []
        self.linked_elsewhere: set[str] = set()  # replicas
        self._links: dict[str, NodeLink] = {}
        self._unlinked_since: dict[str, float] = {}

    @property
    def replicas(self) -> list[str]:
        return list(self._links)

    def is_linked(self, replica: str) -> bool:
        """To any process."""
        return replica in self._links or replica in self.linked_elsewhere

    def introduce(self, others: Sequence[str]) -> None:
        """Tell the nodes which processes there are, so that they dial until they have a link to each."""
        if self.process and self.processes != (processes := sorted([self.process, *others])):
            self.processes = processes
            for link in self._links.values():
                link.introduce(processes)

    def replica(self, replica: str) -> Replica | None:
        link = self._links.get(replica)
        return link.replica if link else None

    async def serve(self, link: NodeLink) -> str | None:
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
