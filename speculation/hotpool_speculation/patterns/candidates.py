"""The calls that a tool's sources give at one moment of a conversation."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hotpool_speculation.calls import ToolCall
from hotpool_speculation.patterns import clues
from hotpool_speculation.patterns.clues import Argument
from hotpool_speculation.patterns.records import from_the_other_records
from hotpool_speculation.patterns.regression import Regression
from hotpool_speculation.patterns.sources import Sources
from hotpool_speculation.patterns.state import DialogueState, key_of

_VALUES_COMBINED, _CALLS_KEPT = 10, 20
_AGAIN = -3  # in log odds: until it is seen to, a model does not ask what it has been told
_APART = -1  # and the values of a call have stood together before


class Option(NamedTuple):
    argument: Argument
    clues: Sequence[str]
    prior: float
    log_chance: float  # that it is the one, if the tool is called


class Candidate(NamedTuple):
    call: ToolCall
    clues: Sequence[str]
    prior: float


class _Partial(NamedTuple):
    score: float
    prior: float
    arguments: tuple[Argument, ...]
    clues: tuple[str, ...]


class Candidates:
    """Each argument's values are ranked alone. A beam search then joins those that go well together."""

    def __init__(
        self, tool: str, sources: Sources, state: DialogueState, of_values: Regression, of_calls: Regression
    ) -> None:
        self.tool = tool
        self._state, self._of_calls = state, of_calls
        self._pairs: dict[tuple[Argument, Argument], tuple[float, float, list[str]]] = {}
        names = dict.fromkeys(name for form in sources.forms for name in form)
        self.options = {name: self._options(name, sources, of_values) for name in names}
        calls = {candidate.call: candidate for form in sources.forms for candidate in self._calls(form)}
        calls |= {call: Candidate(call, found, 0) for call, found in from_the_other_records(tool, state)}
        self.calls = list(calls.values())

    def _options(self, name: str, sources: Sources, of_values: Regression) -> list[Option]:
        state, options = self._state, []
        given = [(call.arguments or {}, turn) for call, turn in state.called.items() if call.name == self.tool]
        used, values = {key_of(each[name]): turn for each, turn in given if name in each}, sources.values(name, state)
        for value in values.values():
            argument, prior = Argument(self.tool, name, value, used, state), -math.log(len(values)) / 2
            found = argument.clues()
            options.append(Option(argument, found, prior, math.log(of_values.chance(found, prior))))
        return sorted(options, key=lambda option: -option.log_chance)

    def _calls(self, form: Sequence[str]) -> Iterator[Candidate]:
        beam = [_Partial(0, 0, (), ())]
        for name in form if all(self.options[name] for name in form) else ():
            options = self.options[name][: _VALUES_COMBINED if len(form) > 1 else _CALLS_KEPT]
            longer = [joined for partial in beam for option in options if (joined := self._joined(partial, option))]
            beam = sorted(longer, key=lambda partial: -partial.score)[:_CALLS_KEPT]
        for _, prior, arguments, of_pairs in beam:
            if len(arguments) == len(form):
                call = ToolCall.of(self.tool, {each.name: each.value for each in arguments})
                found = list(clues.of_a_call(call, arguments, self._state))
                if call in self._state.called:
                    yield Candidate(call, found, prior + _AGAIN)
                elif len(arguments) == 1 and arguments[0].as_next_in_a_list:
                    yield Candidate(call, arguments[0].as_next_in_a_list, 0)
                else:
                    yield Candidate(call, [*found, *of_pairs], prior)

    def _joined(self, partial: _Partial, option: Option) -> _Partial | None:
        score, prior, found = (
            partial.score + option.log_chance,
            partial.prior + option.log_chance,
            partial.clues,
        )
        for earlier in partial.arguments:
            if isinstance(earlier.value, str) and earlier.value == option.argument.value:
                return None
            weight, penalty, of_the_pair = self._pair(earlier, option.argument)
            score, prior, found = score + weight + penalty, prior + penalty, (*found, *of_the_pair)
        return _Partial(score, prior, (*partial.arguments, option.argument), found)

    def _pair(self, one: Argument, other: Argument) -> tuple[float, float, list[str]]:
        if (one, other) not in self._pairs:
            found = clues.of_a_pair(one, other, self._state)
            apart = bool(one.mentions and other.mentions) and found[0] == "together in nowhere"
            self._pairs[one, other] = self._of_calls.score(found), _APART * apart, found
        return self._pairs[one, other]
