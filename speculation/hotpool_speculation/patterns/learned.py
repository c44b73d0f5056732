"""What has been learned of some tools, and its file."""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from hotpool_core.errors import HotpoolError
from hotpool_core.replacing import PRIVATE, replacing
from hotpool_speculation.calls import ToolCall, ToolKind
from hotpool_speculation.patterns.candidates import Candidates
from hotpool_speculation.patterns.regression import Regression, Weights
from hotpool_speculation.patterns.sources import Pattern, Sources
from hotpool_speculation.patterns.state import DialogueState, key_of

FORMAT = 1
_PATTERNS_KEPT = 300  # for each tool
_TOOLS_TRIED = 32

Kinds = Callable[[str], ToolKind]


class Chance(NamedTuple):
    soon: float  # that the call is made within a few turns, and before any write
    at_once: float  # that it is made in the coming turn


class _Saved(msgspec.Struct, omit_defaults=True):
    format: int
    patterns: list[tuple[Pattern, int]] = msgspec.field(default=[], name="recipes")
    weights: Weights = {}
    value_weights: Weights = {}
    timing_weights: Weights = {}


class Patterns:
    """They hold tools' names, paths and shapes, and never a value from a conversation."""

    def __init__(self) -> None:
        self.changed = False  # since they were saved
        self._patterns: dict[str, Counter[Pattern]] = {}  # by tool, with how often each explained a call
        self._unsaved: Counter[Pattern] = Counter()
        self._sources: dict[str, Sources] = {}
        self._of_calls, self._of_values, self._of_timing = Regression({}), Regression({}), Regression({})

    @classmethod
    def load(cls, path: str | Path) -> "Patterns":
        (loaded := cls()).join(path)
        return loaded

    def join(self, path: str | Path) -> None:
        """Become what the file holds, with what has been learned here since the last `save`."""
        try:
            saved = msgspec.json.decode(Path(path).read_bytes(), type=_Saved)
        except OSError as error:
            raise HotpoolError(f"Cannot read {path}: {error.strerror}.") from None
        except msgspec.DecodeError as error:
            raise HotpoolError(f"{path} does not hold saved patterns: {error}.") from None
        if saved.format != FORMAT:
            raise HotpoolError(f"{path} was saved by a newer Hotpool. Upgrade this one.")
        self._patterns, self._sources = {}, {}
        for pattern, count in (*saved.patterns, *list(self._unsaved.items())):
            self._count(pattern, count)
        self._of_calls.join(saved.weights)
        self._of_values.join(saved.value_weights)
        self._of_timing.join(saved.timing_weights)

    def save(self, path: str | Path) -> None:
        patterns = [pair for counts in self._patterns.values() for pair in counts.items()]
        regressions = self._of_calls, self._of_values, self._of_timing
        Path(path).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(Path(path), new_mode=PRIVATE) as file:
            file.write(msgspec.json.encode(_Saved(FORMAT, patterns, *(each.weights for each in regressions))))
        self.changed = False
        self._unsaved.clear()
        for regression in regressions:
            regression.note_saved()

    def predict(self, state: DialogueState, kind: Kinds) -> dict[ToolCall, Chance]:
        chances = {}
        for call, clues, prior in (each for found in self.candidates(state, kind) for each in found.calls):
            soon = self._of_calls.chance(clues, prior)
            chances[call] = Chance(soon, soon * self._of_timing.chance(clues))
        return chances

    def candidates(self, state: DialogueState, kind: Kinds) -> list[Candidates]:
        for tool in self._patterns.keys() - self._sources.keys():
            self._sources[tool] = Sources(self._patterns[tool])
        reads = [tool for tool in self._patterns if kind(tool) is ToolKind.READ]
        if len(reads) > _TOOLS_TRIED:  # those called lately, and then those called most
            reads = heapq.nlargest(_TOOLS_TRIED, reads, lambda tool: (state.uses[tool], self._patterns[tool].total()))
        return [Candidates(tool, self._sources[tool], state, self._of_values, self._of_calls) for tool in reads]

    def add(self, patterns: Iterable[Pattern]) -> None:
        for pattern in patterns:
            self.changed = True
            self._unsaved[pattern] += 1
            self._count(pattern, 1)

    def correct(self, found: Candidates, turns: Sequence[Sequence[ToolCall]]) -> None:
        """By the reads that followed, turn by turn."""
        self.changed = True
        made = {call for calls in turns for call in calls if call.name == found.tool}
        for call, clues, prior in reversed(found.calls):
            self._of_calls.learn(clues, prior, came_true=call in made)
            if call in made:
                self._of_timing.learn(clues, 0, came_true=call in turns[0])
        for name, options in found.options.items():
            given = {key_of(call.arguments[name]) for call in made if call.arguments and name in call.arguments}
            for option in reversed(options) if given else ():
                self._of_values.learn(option.clues, option.prior, came_true=option.argument.key in given)

    def _count(self, pattern: Pattern, count: int) -> None:
        counts = self._patterns.setdefault(pattern.tool, Counter())
        counts[pattern] += count
        self._sources.pop(pattern.tool, None)
        if len(counts) > _PATTERNS_KEPT:
            del counts[rarest := min(counts, key=counts.__getitem__)]
            del self._unsaved[rarest]
