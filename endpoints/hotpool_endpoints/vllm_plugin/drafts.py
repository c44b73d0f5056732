"""Which tokens to offer the engine next, out of one response's guessed calls. Pure."""

from collections import Counter
from collections.abc import Collection, Sequence
from itertools import takewhile


class Drafts:
    def __init__(self) -> None:
        self.calls: list[tuple[int, ...]] = []  # newest first, each from the token that opens it
        self._offered: Counter[tuple[int, ...]] = Counter()

    def propose(self, output: Sequence[int], stops: Collection[int], most: int) -> list[int]:
        """The rest of the call that the output has come furthest in. Of several, one that has not been tried."""
        begun = [(length, call) for call in self.calls if (length := _begun(call, output))]
        if not begun:
            return []
        length, call = max(begun, key=lambda found: (found[0], -self._offered[found[1]]))
        self._offered[call] += 1
        # vLLM counts all of an accepted draft as computed, so a stop inside one would corrupt the next resident turn.
        return list(takewhile(lambda token: token not in stops, call[length : length + most]))


def _begun(call: tuple[int, ...], output: Sequence[int]) -> int:
    """How many of the call's first tokens the output ends with."""
    tail = tuple(output[-len(call) :])
    starts = (index for index, token in enumerate(tail) if token == call[0])
    return next((len(tail) - index for index in starts if tail[index:] == call[: len(tail) - index]), 0)
