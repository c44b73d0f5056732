"""Whose turn it is on a job's GPUs. The node agent goes by this, and so does the simulator."""

from collections import Counter
from collections.abc import Sequence

IDLE = "(idle GPUs)"  # in place of a model, for GPU time that no replica held. No model's name has a space
FULL = 1.000001  # shares such as 0.1 add up to a hair over 1


class GpuQueue:
    """A replica holds its GPUs while it loads, wakes or is awake. Those who want the same ones get them in order."""

    def __init__(self) -> None:
        self._holding: dict[str, tuple[Sequence[int], float]] = {}
        self._waiting: dict[str, tuple[Sequence[int], float]] = {}

    def holds(self, replica: str) -> bool:
        return replica in self._holding

    def ask(self, replica: str, gpu_ids: Sequence[int], share: float) -> list[str]:
        """Like `leave`, it returns the replicas that now get their GPUs."""
        if replica not in self._holding:
            self._waiting.setdefault(replica, (gpu_ids, share))
        return self._grant()

    def leave(self, replica: str) -> list[str]:
        """Give back its GPUs, or its place in the queue."""
        self._holding.pop(replica, None)
        self._waiting.pop(replica, None)
        return self._grant()

    def _grant(self) -> list[str]:
        used: Counter[int] = Counter()
        for gpu_ids, share in self._holding.values():
            used.update(dict.fromkeys(gpu_ids, share))
        granted = []
        for replica, (gpu_ids, share) in list(self._waiting.items()):
            if all(used[gpu] + share <= FULL for gpu in gpu_ids):
                self._holding[replica] = self._waiting.pop(replica)
                granted.append(replica)
            used.update(dict.fromkeys(gpu_ids, share))  # also if it must wait, so that nobody overtakes it
        return granted
