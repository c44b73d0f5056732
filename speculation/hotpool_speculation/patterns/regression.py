"""An online logistic regression over clues. Several processes may each learn a part of it.

It keeps how much evidence each weight rests on, and puts an error down mostly to the weights that it is least sure
of. That is a Laplace approximation with a diagonal covariance. It needs one pass, so no conversation has to be kept.
"""

import math
from collections.abc import Iterable, Sequence

Weights = dict[str, tuple[float, float]]  # by clue, with its evidence

_FIRST_EVIDENCE = 8  # that a weight is 0
_MOST_EVIDENCE = 1000  # so that it can still follow a change
_MOST_KEPT, _NEGLIGIBLE = 50_000, 0.002
_UNKNOWN = (0.0, 0.0)


class Regression:
    def __init__(self, weights: Weights) -> None:
        self.weights = weights
        self._when_saved: Weights = {}  # of those that have changed since

    def score(self, clues: Iterable[str]) -> float:
        weights = self.weights
        return sum([weights[clue][0] for clue in clues if clue in weights])

    def chance(self, clues: Iterable[str], prior: float = 0) -> float:
        """`prior` is in log odds."""
        return 1 / (1 + math.exp(-max(-30, min(30, prior + self.score(clues)))))

    def learn(self, clues: Sequence[str], prior: float, *, came_true: bool) -> None:
        chance = self.chance(clues, prior)
        if abs(error := came_true - chance) < _NEGLIGIBLE:
            return
        known = {clue: self.weights.get(clue, _UNKNOWN) for clue in clues}
        spread = chance * (1 - chance)
        doubts = {clue: 1 / (_FIRST_EVIDENCE + evidence) for clue, (_, evidence) in known.items()}
        doubt = sum(doubts.values())
        share = 1 / (1 + doubt * max(spread, abs(error) / 4))  # a surprise has little spread, and would overshoot
        for clue, (weight, evidence) in known.items():
            self._when_saved.setdefault(clue, known[clue])
            step = share * error * doubts[clue]
            self.weights[clue] = weight + step, min(_MOST_EVIDENCE, evidence + share * spread)
        self._make_room()

    def join(self, saved: Weights) -> None:
        """Take up what others have saved. Our own steps are shortened as they would have been after theirs."""
        ours, self.weights = self.weights, saved
        for clue, (first, first_evidence) in self._when_saved.items():
            (weight, evidence), (theirs, their_evidence) = ours[clue], saved.get(clue, _UNKNOWN)
            total = min(_MOST_EVIDENCE, their_evidence + evidence - first_evidence)
            share = min(1, (_FIRST_EVIDENCE + evidence) / (_FIRST_EVIDENCE + total))
            self._when_saved[clue] = theirs, their_evidence
            saved[clue] = theirs + (weight - first) * share, total
        self._make_room()

    def note_saved(self) -> None:
        self._when_saved.clear()

    def _make_room(self) -> None:
        """Those that have mattered least go."""
        if len(self.weights) > _MOST_KEPT:
            self.weights = dict(sorted(self.weights.items(), key=lambda item: -item[1][1])[: _MOST_KEPT // 2])
            self._when_saved = {clue: was for clue, was in self._when_saved.items() if clue in self.weights}
