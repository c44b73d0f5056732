"""Charts as SVG."""

import math
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import NamedTuple

_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _GAP = 900, 150, 64, 24, 64, 64
_COLOURS = ("#d9480f", "#1971c2", "#868e96", "#2f9e44", "#9c36b5", "#e8a100")

Points = Sequence[tuple[float, float]]


class Panel(NamedTuple):
    title: str
    lines: Mapping[str, Points]


def svg(title: str, panels: Sequence[Panel], ticks: Mapping[float, str]) -> str:
    """The panels share the horizontal axis, and a line has the same colour in each."""
    names = list(dict.fromkeys(name for panel in panels for name in panel.lines))
    xs = [x for panel in panels for line in panel.lines.values() for x, _ in line] or [0]
    parts = [_text(_LEFT, 24, title, 'font-size="16" font-weight="600"')]
    for index, panel in enumerate(panels):
        parts += _panel(panel, _TOP + index * (_HEIGHT + _GAP), (min(xs), max(xs)), ticks, names)
    height = _TOP + len(panels) * (_HEIGHT + _GAP) - _GAP // 2
    head = f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" style="font: 12px sans-serif">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])


def _panel(
    panel: Panel, top: int, span: tuple[float, float], ticks: Mapping[float, str], names: Sequence[str]
) -> Iterator[str]:
    highest = round_up(max((y for line in panel.lines.values() for _, y in line), default=1))

    def place(x: float, y: float) -> tuple[float, float]:
        share = (x - span[0]) / (span[1] - span[0] or 1)
        return round(_LEFT + share * (_WIDTH - _LEFT - _RIGHT), 1), round(top + _HEIGHT * (1 - y / highest), 1)

    yield _text(_LEFT, top - 10, panel.title, 'font-weight="600"')
    for level in (0, highest / 2, highest):
        y = place(span[0], level)[1]
        yield f'<path d="M{_LEFT} {y}H{_WIDTH - _RIGHT}" stroke="#dee2e6"/>'
        yield _text(_LEFT - 8, y + 4, f"{level:,.6g}", 'text-anchor="end"')
    for x, label in ticks.items():
        if span[0] <= x <= span[1]:
            yield _text(place(x, 0)[0], top + _HEIGHT + 18, label, 'text-anchor="middle"')
    right = _WIDTH - _RIGHT
    for name, line in reversed(list(panel.lines.items())):
        colour = _COLOURS[names.index(name) % len(_COLOURS)]
        points = " ".join("{},{}".format(*place(x, y)) for x, y in line)
        yield f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="1.5"/>'
        yield _text(right, top - 10, name, f'text-anchor="end" fill="{colour}"')
        right -= 7 * len(name) + 16


def round_up(value: float) -> float:
    unit = 10.0 ** math.floor(math.log10(value)) if value > 0 else 1
    return next(unit * step for step in (1, 1.5, 2, 3, 4, 5, 6, 8, 10) if unit * step >= value)


def _text(x: float, y: float, text: str, attributes: str) -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
