"""How long some tools and their model take, and so what a guess is worth."""

import statistics

_MEMORY = 0.2  # the weight of the latest time
_NOTICEABLE = 0.05  # seconds. Tools that differ by less count as alike
_LEAST_HASTE = 0.05


class Timings:
    def __init__(self) -> None:
        self._tools: dict[str, float] = {}
        self.turn: float | None = None

    def note_tool(self, name: str, seconds: float) -> None:
        self._tools[name] = _blend(self._tools.get(name), seconds)

    def note_turn(self, seconds: float) -> None:
        self.turn = _blend(self.turn, seconds)

    def worth(self, tool: str, soon: float, at_once: float) -> float:
        """From 0 to 1: what launching now gains, against the risk that the launch is wasted.

        The call comes `soon` with one chance, and `at_once` with a smaller. One that is not wanted at once can be left
        for a later turn, when more is known, unless the tool takes longer than a turn. A slow tool gains more.
        """
        usual = statistics.fmean(self._tools.values()) if self._tools else 0
        seconds = self._tools.get(tool, usual)
        haste = min(1, max(_LEAST_HASTE, seconds / self.turn - 1)) if seconds and self.turn else 1
        gain = (at_once + haste * (soon - at_once)) * (seconds + _NOTICEABLE) / (usual + _NOTICEABLE)
        return gain / (gain + 1 - soon) if gain else 0


def _blend(earlier: float | None, latest: float) -> float:
    return latest if earlier is None else earlier + _MEMORY * (latest - earlier)
