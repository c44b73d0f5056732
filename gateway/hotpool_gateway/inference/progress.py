"""How far an answer has come, kept so that another replica can continue it. The engines do the continuing."""

import time

from hotpool_core.exchange import UpstreamFailed
from hotpool_endpoints.vllm_hooks import LONGEST_JOURNAL


class Moved(UpstreamFailed):
    """The answer was broken off on purpose, since its replica is about to end and another has a slot for it."""


class Progress:
    """An engine's journal of one answer (`vllm_hooks/journal.py`), and what moving has cost that answer."""

    __slots__ = ("_cut_at", "_entries", "_paused", "_place", "moves", "weights")

    def __init__(self) -> None:
        self.weights = ""  # of the engines that can continue it; empty if none can
        self.moves = 0
        self._cut_at: float | None = None  # while it pauses
        self._paused = 0.0
        self._place, self._entries = b"", bytearray()

    @property
    def can_continue(self) -> bool:
        return bool(self.weights and self._place)

    @property
    def paused(self) -> float:
        return self._paused + (0 if self._cut_at is None else time.monotonic() - self._cut_at)

    def journal_for(self, weights: str) -> bytes:
        """Empty if an engine with these weights has to begin again."""
        if self.can_continue and weights == self.weights:
            return self._place + b" " + self._entries
        self.forget()
        return b""

    def add(self, mark: bytes) -> None:
        """Each event must have one."""
        if self._cut_at is not None:
            self.note_continued()
        self._place, _, entries = mark.partition(b" ")
        self._entries += entries
        if not mark or len(self._entries) > LONGEST_JOURNAL:
            self.forget()

    def forget(self) -> None:
        self.weights, self._paused, self._cut_at = "", self.paused, None
        self._place, self._entries = b"", bytearray()

    def note_cut(self) -> None:
        if self.can_continue and self._cut_at is None:
            self._cut_at = time.monotonic()

    def note_continued(self) -> None:
        if self._cut_at is not None:
            self._paused, self._cut_at, self.moves = self.paused, None, self.moves + 1
