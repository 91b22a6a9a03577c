"""Pairs of horizontal bars, as a plain SVG."""

from html import escape

WIDTH, LEFT, LONGEST, ROW = 820, 320, 420, 46
COLOURS = {"official": "#b0b7c0", "this provider": "#017cee"}


def bars(title: str, rows: list[tuple[str, float | None, float | None]]) -> str:
    """Each row is a label, the official figure and ours, in milliseconds."""
    scale = LONGEST / max(value or 0 for row in rows for value in row[1:])
    height = 70 + ROW * len(rows)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" width="{WIDTH}"'
        ' font-family="sans-serif" font-size="13" fill="#24292f">',
        f'<rect width="{WIDTH}" height="{height}" fill="#fff"/>',
        f'<text x="12" y="24" font-size="15" font-weight="bold">{escape(title)}</text>',
    ]
    for index, (side, colour) in enumerate(COLOURS.items()):
        x = LEFT + 90 * index
        parts.append(f'<rect x="{x}" y="37" width="12" height="12" fill="{colour}"/>')
        parts.append(f'<text x="{x + 17}" y="48">{side}</text>')
    for index, (label, *values) in enumerate(rows):
        top = 64 + ROW * index
        parts.append(f'<text x="{LEFT - 10}" y="{top + 21}" text-anchor="end">{escape(label)}</text>')
        for y, value, colour in zip((top, top + 17), values, COLOURS.values(), strict=True):
            width, text = (0, "no figure") if value is None else (value * scale, f"{value:,.0f} ms")
            parts.append(f'<rect x="{LEFT}" y="{y}" width="{width:.1f}" height="15" fill="{colour}"/>')
            parts.append(f'<text x="{LEFT + width + 6:.1f}" y="{y + 12}">{text}</text>')
    return "\n".join([*parts, "</svg>\n"])
