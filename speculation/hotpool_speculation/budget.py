"""What guessing may cost, and what came of it."""

from dataclasses import dataclass

from hotpool_speculation.timings import Timings

_SAVED_AT_MOST = 100
_CAREFUL, _BOLD = 0.35, 0.01  # the least worth for which a guess is launched, with nothing in hand and with much
_HALVED_BY = 9  # so many guesses in hand


@dataclass
class Counts:
    reads: int = 0  # calls that the model made to tools that may be guessed
    hits: int = 0  # those of them for which a guess was there
    early: int = 0  # those that were not guessed, but started from the model's stream before its turn was over
    guesses: int = 0
    wasted: int = 0  # guesses that were never used
    seconds_saved: float = 0  # by the clock: calls that would have run side by side make one wait


class Budget:
    """Each real read earns `max_launches - 1` guesses, and a guess that is used costs nothing.

    Conversations may share one. `advance` is what may be spent before any is earned.
    """

    def __init__(self, max_launches: float, advance: float = 8) -> None:
        self.timings = Timings()
        self.is_off = max_launches <= 1
        self._per_read = max_launches - 1
        self._credit = 0 if self.is_off else advance

    def spend(self, worth: float) -> bool:
        """The less is in hand, the more a guess must be worth, so that there is always some left for a sure one."""
        if self._credit < 1 or worth < max(_BOLD, _CAREFUL * 0.5 ** (self._credit / _HALVED_BY)):
            return False
        self._credit -= 1
        return True

    def earn(self, *, refund: bool) -> None:
        self._credit = min(self._credit + self._per_read + refund, _SAVED_AT_MOST * max(1, self._per_read))
