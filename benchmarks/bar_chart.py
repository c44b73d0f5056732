import math
from html import escape

WIDTH, LEFT, ROW = 900, 260, 30


def bars(title, values):
    """SVG: horizontal, on a logarithmic scale that starts at 10."""
    height = 56 + len(values) * ROW
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" style="font: 12px sans-serif">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<text x="16" y="26" font-size="16" font-weight="600">{escape(title)}</text>',
    ]
    for index, (name, value) in enumerate(values.items()):
        y, width = 48 + index * ROW, round((WIDTH - LEFT - 80) * math.log(value / 10, max(values.values()) / 10))
        parts.append(f'<text x="{LEFT - 10}" y="{y + 15}" text-anchor="end">{escape(name)}</text>')
        parts.append(f'<rect x="{LEFT}" y="{y}" width="{width}" height="{ROW - 8}" fill="#1971c2"/>')
        parts.append(f'<text x="{LEFT + width + 8}" y="{y + 15}">{value:,.0f}</text>')
    return "\n".join([*parts, "</svg>\n"])
