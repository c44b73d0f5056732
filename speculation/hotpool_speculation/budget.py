"""What guessing may cost, and what came of it."""

from dataclasses import dataclass

_SAVED_AT_MOST = 100
_BOLD, _CAREFUL = 0.05, 0.4  # the least chance that is worth a launch, with much in hand and with nothing


@dataclass
class Counts:
    reads: int = 0  # calls that the model made to tools that may be guessed
    hits: int = 0  # those of them for which a guess was there
    guesses: int = 0
    wasted: int = 0
    seconds_saved: float = 0  # of tools' running time, which had passed when they were called


class Budget:
    """Each real read earns `max_launches - 1` guesses, and a guess that is used costs nothing.

    Conversations may share one. `advance` is what may be spent before any is earned.
    """

    def __init__(self, max_launches: float, advance: float = 8) -> None:
        self._per_read = max_launches - 1
        self._credit = advance if max_launches > 1 else 0

    def spend(self, chance: float) -> bool:
        plenty = min(1, self._credit / _SAVED_AT_MOST * 5)
        if self._credit < 1 or chance < _CAREFUL + (_BOLD - _CAREFUL) * plenty**0.5:
            return False
        self._credit -= 1
        return True

    def earn(self, *, refund: bool) -> None:
        self._credit = min(self._credit + self._per_read + refund, _SAVED_AT_MOST * max(1, self._per_read))
