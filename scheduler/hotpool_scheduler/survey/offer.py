"""A cluster's queues and accounts, in the same terms for every workload manager. None stands for no limit."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Queue:
    name: str
    default: bool = False
    walltime: float | None = None
    gpus: int = 0  # on each node
    gpu_types: Sequence[str] = ()
    cpus: int = 0  # likewise
    memory: int = 0  # likewise, if jobs have to ask for it
    whole_nodes: bool = False
    preemptible: bool = False
    max_nodes: int | None = None
    max_running: int | None = None


@dataclass(frozen=True)
class Account:
    name: str
    default: bool = False
    qos: Sequence[str] = ()  # the default first
    walltime: float | None = None
    max_running: int | None = None
    minutes_left: Mapping[str, int] = field(default_factory=dict)  # by what is counted: `cpu`, `node`, `gres/gpu`


@dataclass(frozen=True)
class Offer:
    queues: Sequence[Queue] = ()
    accounts: Sequence[Account] = ()
    qos: Mapping[str, Account] = field(default_factory=dict)  # each one's own limits

    def queue(self, name: str | None) -> Queue | None:
        return next((queue for queue in self.queues if queue.name == name or (queue.default and not name)), None)

    def account(self, name: str | None) -> Account | None:
        return next((each for each in self.accounts if each.name == name or (each.default and not name)), None)

    def limits(self, account: str | None, qos: str | None) -> list[Account]:
        """The account's and the QOS's, as far as they are known."""
        own = self.account(account)
        level = self.qos.get(qos or next(iter(own.qos if own else ()), ""))
        return [each for each in (own, level) if each]
