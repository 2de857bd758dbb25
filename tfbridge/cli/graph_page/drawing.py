"""Draws boxes with Graphviz."""

import html
import itertools
import shutil
import textwrap
from collections.abc import Mapping

from tfbridge.cli import names
from tfbridge.cli.command import CommandError, one_line
from tfbridge.cli.graph_page.boxes import Box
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


def require_graphviz() -> None:
    if not shutil.which("dot"):
        raise CommandError("--html needs Graphviz's dot, which is not on PATH. Run: apt-get install graphviz")


def draw(ids: Mapping[Box, str]) -> str:
    """An <svg> element in which each box is a group with its id."""
    import graphviz

    def label(*lines: str) -> str:
        # Graphviz reads backslashes and entities even in a plain label.
        escaped = (graphviz.escape(html.escape(printable(line).replace("\n", " "), False)) for line in lines)
        return graphviz.nohtml("\\n".join(filter(None, escaped)))

    font = {"fontname": "Helvetica", "fontsize": "11"}
    room = {"height": "0.3", "margin": "0.22,0.055"}  # The page sets a first line in bold, which is wider.
    picture = graphviz.Digraph(
        "model",
        graph_attr={"ranksep": "0.22", "nodesep": "0.25", "bgcolor": "transparent", "nslimit": "20", **font},
        node_attr={"shape": "box", "style": "rounded,filled", "color": "#6b7480", **room, **font},
        edge_attr={"color": "#6b7480", "arrowsize": "0.6"},
    )
    scope = names.common_scope([names.short(name) for box in ids for name in box.ops])
    colours = itertools.cycle(CLUSTER_COLOURS)
    for number, (cluster, boxes) in enumerate(itertools.groupby(ids, lambda box: box.cluster)):
        frame = graphviz.Digraph(None if cluster is None else f"cluster_{number}")
        if cluster is not None:
            colour = next(colours)
            frame.attr(label=label(_cropped(cluster)), labeljust="l", style="rounded,filled", penwidth="2")
            frame.attr(color=colour, fontcolor=colour, fillcolor=f"{colour}12")
        for box in boxes:
            fill = FILLS.get(box.kind, "white")
            frame.node(ids[box], label(*_lines(box, scope)), id=ids[box], fillcolor=fill)
        picture.subgraph(frame)
    for box in ids:
        for source in box.sources:
            crosses = source.cluster != box.cluster and "fallback" in (source.kind, box.kind)
            picture.edge(ids[source], ids[box], **({"color": "#c9352b", "penwidth": "2"} if crosses else {}))
    try:
        svg = str(picture.pipe("svg", encoding="utf-8", quiet=True))
    except graphviz.CalledProcessError as error:
        raise CommandError(f"Graphviz could not draw the graph: {one_line(error)}") from None
    return svg[svg.index("<svg") :]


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
