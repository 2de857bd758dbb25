"""Fills in the page's template. Every name passes through `_text`."""

import html
import string
from collections.abc import Mapping, Sequence
from importlib import resources
from pathlib import Path

from tfbridge.cli import names
from tfbridge.cli.graph_page.boxes import Box, make_boxes
from tfbridge.cli.graph_page.drawing import FILLS, draw, subject
from tfbridge.cli.models import Model
from tfbridge.cli.models.base import Placed
from tfbridge.cli.terminal import printable
from tfbridge.files import write_file


def write_page(
    path: Path, model: Model, placed: Placed, input_types: Mapping[str, str], summary: Sequence[str]
) -> None:
    ids = {box: f"box{number}" for number, box in enumerate(make_boxes(model, placed, input_types))}
    listed = sorted((box for box in ids if box.facts), key=lambda box: box.kind != "fallback")
    kinds = [kind for kind in FILLS if any(box.kind == kind for box in ids)]
    template = resources.files(__package__).joinpath("template.html").read_text("utf-8")
    page = string.Template(template).substitute(
        title=_text(str(model.location)),
        summary=" ".join(map(_text, summary)),
        legend="".join(f'<span style="background:{FILLS[kind]}">{kind}</span>' for kind in kinds),
        picture=draw(ids),
        details="\n".join(_details(box, ids[box]) for box in listed),
    )
    write_file(path, page.encode())


def _text(text: str) -> str:
    return html.escape(printable(text))


def _details(box: Box, id: str) -> str:
    facts = "".join(f"<p>{_text(fact)}</p>" for fact in box.facts)
    rows = "".join(f"<tr><td>{_text(op)}<td>{_text(names.short(name))}" for name, op in box.ops.items())
    return (
        f'<details data-box="{id}" style="border-color:{FILLS.get(box.kind, "white")}">'
        f"<summary><b>{_text(box.title)}</b> {_text(subject(box))}</summary>"
        f"{facts}<table>{rows}</table></details>"
    )
