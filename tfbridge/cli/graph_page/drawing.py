"""Draws boxes as SVG."""

import html
import itertools
import textwrap
import unicodedata
from collections.abc import Mapping, Sequence

from tfbridge.cli import names
from tfbridge.cli.graph_page.boxes import Box
from tfbridge.cli.graph_page.layout import FRAME_HEADING, FRAME_MARGIN, Card, Rectangle, Route, lay_out
from tfbridge.cli.terminal import printable

FILLS = {
    "product": "#a9cdf5",
    "convolution": "#b3e0b8",
    "attention": "#d5bdf0",
    "reduction": "#ffe29a",
    "pointwise": "#e3e7ec",
    "scan": "#a8e3e0",
    "scatter": "#ecd2b4",
    "fallback": "#ffb3ad",
}
CLUSTER_COLOURS = ("#2f6fb5", "#b5741f", "#2e8b62", "#8a4fb8", "#1f8f9c", "#a1487c")
LINE_WIDTH = 44
MOST_OP_LINES = 3
EDGE_COLOUR, CROSSING_COLOUR = "#6b7480", "#c9352b"
# The font is monospaced, so that a text's width is known without a browser.
FONT_SIZE, LETTER_WIDTH, LINE_HEIGHT = 12, 7.3, 15
PADDING, PAGE_MARGIN, ARROW = 6, 24, 6


def draw(ids: Mapping[Box, str]) -> str:
    """An <svg> element in which each box is a group with its id."""
    scope = names.common_scope([names.short(name) for box in ids for name in box.ops])
    texts = {box: [_shown(line) for line in _lines(box, scope) if line] for box in ids}
    headings = {box.cluster: _shown(_cropped(box.cluster)) for box in ids if box.cluster is not None}
    frames = {name: Rectangle(_width([text]) + 2 * FRAME_MARGIN, 0) for name, text in headings.items()}
    cards = {
        box: Card(
            _width(lines) + 4 * PADDING,
            LINE_HEIGHT * len(lines) + 2 * PADDING,
            frame=None if box.cluster is None else frames[box.cluster],
        )
        for box, lines in texts.items()
    }
    for box, card in cards.items():
        card.sources = [cards[source] for source in box.sources]
    routes = lay_out(list(cards.values()))

    box_of = {card: box for box, card in cards.items()}
    parts = [
        *map(_frame, frames.values(), headings.values(), itertools.cycle(CLUSTER_COLOURS)),
        *(_edge(route, box_of[route.source], box_of[route.target], ids) for route in routes),
        *(_node(card, texts[box], ids[box], FILLS.get(box.kind, "white")) for box, card in cards.items()),
    ]
    shapes = [*frames.values(), *cards.values()]
    across = [x for shape in shapes for x in (shape.left, shape.right)]
    across += [x for route in routes for x, _ in route.points]
    left = min(across, default=0) - PAGE_MARGIN
    width = max(across, default=0) + PAGE_MARGIN - left
    height = max((shape.bottom for shape in shapes), default=0) + PAGE_MARGIN
    return (
        f'<svg width="{width:.0f}" height="{height:.0f}" viewBox="{left:.0f} 0 {width:.0f} {height:.0f}" '
        f'font-family="monospace" font-size="{FONT_SIZE}">\n' + "\n".join(parts) + "\n</svg>"
    )


def _shown(text: str) -> str:
    return printable(text).replace("\n", " ")


def _width(lines: Sequence[str]) -> float:
    cells = (sum(1 + (unicodedata.east_asian_width(letter) in "WF") for letter in line) for line in lines)
    return LETTER_WIDTH * max(cells, default=0)


def _rectangle(shape: Rectangle, style: str) -> str:
    place = f'x="{shape.left:.0f}" y="{shape.top:.0f}" width="{shape.width:.0f}" height="{shape.height:.0f}"'
    return f'<rect {place} rx="7" {style}/>'


def _text(x: float, y: float, text: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}">{html.escape(text)}</text>'


def _frame(frame: Rectangle, heading: str, colour: str) -> str:
    outline = _rectangle(frame, f'fill-opacity="0.07" stroke="{colour}" stroke-width="2"')
    text = _text(frame.left + FRAME_MARGIN, frame.top + FRAME_HEADING, heading)
    return f'<g class="cluster" fill="{colour}">{outline}{text}</g>'


def _node(card: Card, lines: Sequence[str], id: str, fill: str) -> str:
    outline = _rectangle(card, f'fill="{fill}" stroke="{EDGE_COLOUR}"')
    first = card.top + PADDING + FONT_SIZE - 1
    text = "".join(_text(card.x, first + LINE_HEIGHT * number, line) for number, line in enumerate(lines))
    return f'<g id="{id}" class="node" text-anchor="middle">{outline}{text}</g>'


def _edge(route: Route, source: Box, target: Box, ids: Mapping[Box, str]) -> str:
    *corners, (x, y) = route.points
    # The line ends under the arrow's head, and its last bend leaves room for that.
    points = [*corners[:-1], (x, min(corners[-1][1], y - ARROW)), (x, y - ARROW)]
    line = "M{:.0f} {:.0f}".format(*points[0])
    for number, ((x0, y0), (x1, y1)) in enumerate(itertools.pairwise(points)):
        pull = max(abs(y1 - y0) / 2, 2 * ARROW)
        bend = f"C{x0:.0f} {y0 + pull:.0f} {x1:.0f} {y1 - pull:.0f} {x1:.0f} {y1:.0f}"
        line += bend if number % 2 else f"V{y1:.0f}"
    crosses = source.cluster != target.cluster and "fallback" in (source.kind, target.kind)
    colour, thickness = (CROSSING_COLOUR, 2) if crosses else (EDGE_COLOUR, 1)
    return (
        f'<g class="edge"><title>{ids[source]}-&gt;{ids[target]}</title>'
        f'<path d="{line}" fill="none" stroke="{colour}" stroke-width="{thickness}"/>'
        f'<path d="M{x:.0f} {y:.0f}l-4 -{ARROW + 1}h8z" fill="{colour}"/></g>'
    )


def _lines(box: Box, scope: str) -> list[str]:
    ops = textwrap.wrap(
        names.tally(box.ops.values()), LINE_WIDTH, max_lines=MOST_OP_LINES, placeholder=" ..."
    )
    heading = ", ".join(filter(None, [_cropped(box.title), box.caption]))
    return [heading, _cropped(subject(box).removeprefix(scope)), *ops]


def subject(box: Box) -> str:
    """The name that people know a box by: that of its product, or else of its last node."""
    heavy = [name for name, op in box.ops.items() if any(part in op for part in ("MatMul", "Conv", "Einsum"))]
    return names.short(heavy[0] if heavy else next(reversed(box.ops), ""))


def _cropped(name: str) -> str:
    half = LINE_WIDTH // 2
    return name if len(name) <= LINE_WIDTH + 3 else f"{name[:half]}...{name[-half:]}"
