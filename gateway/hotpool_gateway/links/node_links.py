"""The links that nodes hold to this process."""

import time
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

from hotpool_core.link.channel import Channel
from hotpool_core.link.frames import ToGateway
from hotpool_core.replicas import Assignment
from hotpool_gateway.links.node_link import NodeLink
from hotpool_gateway.routing.fleet import FleetView
from hotpool_gateway.routing.replica import Replica
from hotpool_scheduler.records import JobRecord, ReplicaRecord, by_job


class LinkHost(Protocol):
    """Whoever knows which nodes are ours, and what each should run."""

    links: "NodeLinks"

    def view(self) -> FleetView: ...

    async def admit_node(self, credential: str, token: str) -> JobRecord | None: ...

    async def note_joined(self, job: str) -> None: ...

    async def serve_link(self, job: JobRecord, channel: Channel[ToGateway], heartbeat: float) -> str | None:
        """Returns when the link ends: with the reason, if the node is to be disowned."""


class NodeLinks:
    def __init__(self, process: str) -> None:
        self.process = process
        self._processes = [process]  # those that take new requests
        self._linked_elsewhere: Collection[str] = ()  # jobs
        self._links: dict[str, NodeLink] = {}
        self._unlinked_since: dict[str, float] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self._links)

    def is_linked(self, job: str) -> bool:
        """To any process."""
        return job in self._links or job in self._linked_elsewhere

    def note_peers(self, serving: Sequence[str], linked_to_them: Collection[str]) -> None:
        """The nodes are told which processes there are, so that they dial until they have a link to each."""
        self._linked_elsewhere = linked_to_them
        if self._processes != (processes := sorted([self.process, *serving])):
            self._processes = processes
            for link in self._links.values():
                link.introduce(processes)

    def of_job(self, job: str) -> NodeLink | None:
        return self._links.get(job)

    def replica(self, record: ReplicaRecord) -> Replica | None:
        link = self._links.get(record.job.id)
        return link.replicas.get(record.id) if link else None

    async def serve(self, link: NodeLink, assignment: Assignment | None, heartbeat: float) -> str | None:
        link.welcome(assignment, heartbeat, self.process, self._processes)
        job = link.job.id
        if earlier := self._links.get(job):  # the node noticed its loss before we did
            earlier.close()
        self._links[job] = link
        self._unlinked_since.pop(job, None)
        try:
            return await link.run()
        finally:
            if self._links.get(job) is link:
                del self._links[job]

    def tell(self, jobs: Sequence[JobRecord], replicas: Sequence[ReplicaRecord]) -> None:
        """Tell the nodes what their records say."""
        in_job = by_job(replicas)
        for job in jobs:
            if link := self._links.get(job.id):
                link.tell(job, in_job[job.id])

    def unlinked_since(self, jobs: Sequence[JobRecord]) -> dict[str, float]:
        """Since when each job that has joined has had no link."""
        unlinked = (job.id for job in jobs if job.joined_at and job.ended_at is None and not self.is_linked(job.id))
        self._unlinked_since = {job: self._unlinked_since.get(job, time.time()) for job in unlinked}
        return dict(self._unlinked_since)
