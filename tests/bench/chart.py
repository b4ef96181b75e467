"""The headline as an SVG: a group of bars for each job, each group to its own scale."""

from collections.abc import Iterator
from html import escape

from .results import Results
from .terminal import figure

WIDTH, LABELS, BARS, LINE = 720, 230, 410, 20
COLOURS = {"ours": "#0b6bcb", "peer": "#8b949e", "bare": "#d0d7de"}


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}"{style}>{escape(text)}</text>'


def _lines(results: Results) -> Iterator[str]:
    """Each is drawn at the top, for `svg` to move down."""
    yield _text(12, 14, "MB per CPU-second. Longer is faster; each job has its own scale.")
    for name, outcome in results.items():
        suite, job, case = name.split("/")
        rows = [row for row in outcome.rows if row.role in COLOURS]
        if suite != "headline" or not rows:
            continue
        yield ""
        yield _text(12, 14, f"{job}: {case}", ' font-weight="bold"')
        longest = max(row.per_cpu for row in rows)
        for row in rows:
            length, fill = BARS * row.per_cpu / longest, COLOURS[row.role]
            yield (
                _text(LABELS - 8, 14, row.who, ' text-anchor="end"')
                + f'<rect x="{LABELS}" y="2" width="{length:.0f}" height="15" fill="{fill}"/>'
                + _text(LABELS + length + 6, 14, figure(row.per_cpu))
            )


def svg(results: Results) -> str:
    lines = list(_lines(results))
    size = f'width="{WIDTH}" height="{(len(lines) + 1) * LINE}"'
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" {size} style="font:13px sans-serif">',
            f'<rect {size} fill="white"/>',
            *(
                f'<g transform="translate(0 {number * LINE + 10})">{line}</g>'
                for number, line in enumerate(lines)
                if line
            ),
            "</svg>\n",
        ]
    )
