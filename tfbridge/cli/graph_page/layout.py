"""Places a directed graph in rows, from top to bottom.

A frame has its rows to itself, so it is a rectangle with no stranger inside. Edges that skip rows run in a
straight lane beside them, one for each source, so the picture grows with the nodes and not with their spans.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

import numpy as np

T = TypeVar("T", bound=Hashable)

NODE_GAP, ROW_GAP, LARGEST_ROW_GAP, LANE_GAP = 18.0, 26.0, 160.0, 12.0
FRAME_MARGIN, FRAME_HEADING = 10.0, 16.0


@dataclass(eq=False)
class Rectangle:
    width: float
    height: float
    x: float = 0.0
    """Of its middle."""
    top: float = 0.0

    @property
    def left(self) -> float:
        return self.x - self.width / 2

    @property
    def right(self) -> float:
        return self.x + self.width / 2

    @property
    def bottom(self) -> float:
        return self.top + self.height


@dataclass(eq=False)
class Card(Rectangle):
    """A node of the picture."""

    frame: Rectangle | None = None
    """It grows to hold its cards."""
    sources: list["Card"] = field(default_factory=list)
    row: int = 0


@dataclass(frozen=True)
class Route:
    source: Card
    target: Card
    points: list[tuple[float, float]]
    """Pairs of points are the ends of upright lines, and a bend leads from each line to the next."""


def lay_out(cards: Sequence[Card]) -> list[Route]:
    """Move the cards and their frames into place, and route each edge."""
    readers: dict[Card, list[Card]] = {card: [] for card in cards}
    for card in cards:
        for source in card.sources:
            readers[source].append(card)
    rows = _rows(cards)
    for row in rows:
        _spread(row, {})
    sources = {card: card.sources for card in cards}
    for order, neighbours in ((rows, sources), (rows[::-1], readers), (rows, sources)):
        for row in order:
            _spread(row, neighbours)
    lanes = _lanes(rows, readers)
    spans = _stack(rows, readers, lanes)
    return [_route(source, card, lanes, spans) for card in cards for source in card.sources]


def _levels(sources: Mapping[T, Iterable[T]]) -> list[list[T]]:
    """Each node lies below its sources, but for the edges that close a cycle."""
    level: dict[T, int] = {}
    readers: dict[T, list[T]] = defaultdict(list)
    entered: set[T] = set()
    pending = [(node, False) for node in reversed(list(sources))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready:
            above = [source for source in sources[node] if source in level]
            level[node] = max((level[source] + 1 for source in above), default=0)
            for source in above:
                readers[source].append(node)
        elif node not in entered:
            entered.add(node)
            pending += [(node, True), *((source, False) for source in sources[node])]
    levels: list[list[T]] = [[] for _ in range(max(level.values(), default=-1) + 1)]
    for node in sources:
        # A node that reads nothing waits until just before its first reader.
        levels[level[node] or min((level[reader] - 1 for reader in readers[node]), default=0)].append(node)
    return levels


def _rows(cards: Sequence[Card]) -> list[list[Card]]:
    members: dict[Rectangle, list[Card]] = defaultdict(list)
    for card in cards:
        members[card.frame or card].append(card)
    outer = {
        unit: dict.fromkeys(s.frame or s for card in held for s in card.sources if (s.frame or s) is not unit)
        for unit, held in members.items()
    }
    rows: list[list[Card]] = []
    for units in _levels(outer):
        for frame in (unit for unit in units if not isinstance(unit, Card)):
            rows += _levels({card: [s for s in card.sources if s.frame is frame] for card in members[frame]})
        if loose := [unit for unit in units if isinstance(unit, Card)]:
            rows.append(loose)
    for number, row in enumerate(rows):
        for card in row:
            card.row = number
    return rows


def _spread(row: list[Card], neighbours: Mapping[Card, list[Card]]) -> None:
    """Move each card towards its neighbours, of which the nearest rows count most, without overlap."""
    for card in row:
        if pulls := [(1 / max(1, abs(n.row - card.row)), n.x) for n in neighbours.get(card, ())]:
            card.x = sum(weight * x for weight, x in pulls) / sum(weight for weight, _ in pulls)
    row.sort(key=lambda card: card.x)
    room = np.array([card.width + NODE_GAP for card in row])
    packed = room.cumsum() - room / 2
    slack = np.array([card.x for card in row]) - packed
    # Pushing all to the right and all to the left both leave no overlap, so their mean leaves none.
    settled = (np.maximum.accumulate(slack) + np.minimum.accumulate(slack[::-1])[::-1]) / 2
    for card, x in zip(row, (packed + settled).tolist()):
        card.x = x


def _lane_key(source: Card, target: Card) -> tuple[Card, bool]:
    """Edges that stay in a frame share one lane, and those that leave it another."""
    return source, source.frame is not None and source.frame is target.frame


def _lanes(rows: list[list[Card]], readers: Mapping[Card, list[Card]]) -> dict[tuple[Card, bool], float]:
    """Where each lane is. It also widens the frames, between the lanes inside them and those outside."""
    left, right = np.array([row[0].left for row in rows]), np.array([row[-1].right for row in rows])
    targets = defaultdict(list)
    for source, cards in readers.items():
        for card in cards:
            if card.row != source.row + 1:
                targets[_lane_key(source, card)].append(card)
    passed = {
        key: slice(
            min(key[0].row + 1, *(card.row for card in cards)),
            max(key[0].row + 1, *(card.row for card in cards)),
        )
        for key, cards in targets.items()
    }
    lanes = {}

    def add_lanes(inside: bool) -> None:
        # The shortest lie innermost, so nested edges do not cross.
        for key in sorted(passed, key=lambda key: passed[key].stop - passed[key].start):
            if key[1] == inside:
                span, wish = passed[key], (key[0].x + targets[key][-1].x) / 2
                before, after = float(left[span].min()) - LANE_GAP, float(right[span].max()) + LANE_GAP
                if wish - before < after - wish:
                    lanes[key] = left[span] = before
                else:
                    lanes[key] = right[span] = after

    add_lanes(inside=True)
    framed = defaultdict(list)
    for number, row in enumerate(rows):
        if row[0].frame:
            framed[row[0].frame].append(number)
    for frame, numbers in framed.items():
        start, end = float(left[numbers].min()), float(right[numbers].max())
        frame.x, frame.width = (start + end) / 2, max(frame.width, end - start + 2 * FRAME_MARGIN)
        left[numbers], right[numbers] = frame.left, frame.right
    add_lanes(inside=False)
    return lanes


def _stack(
    rows: list[list[Card]], readers: Mapping[Card, list[Card]], lanes: Mapping[tuple[Card, bool], float]
) -> list[tuple[float, float]]:
    """Give the cards and frames their heights. Returns each row's top and bottom, with its frame's rim."""
    sideways = [0.0] * (len(rows) + 1)
    for source, cards in readers.items():
        for card in cards:
            turn = source.x if card.row == source.row + 1 else lanes[_lane_key(source, card)]
            sideways[source.row + 1] = max(sideways[source.row + 1], abs(turn - source.x))
            sideways[card.row] = max(sideways[card.row], abs(turn - card.x))
    frames = [None, *(row[0].frame for row in rows), None]
    spans, y = [], 0.0
    for row, reach, above, frame, below in zip(rows, sideways, frames, frames[1:], frames[2:]):
        top = y = y + min(ROW_GAP + reach / 20, LARGEST_ROW_GAP)
        if frame and frame is not above:
            frame.top, y = y, y + FRAME_HEADING + FRAME_MARGIN
        height = max(card.height for card in row)
        for card in row:
            card.top = y + (height - card.height) / 2
        y += height
        if frame and frame is not below:
            y += FRAME_MARGIN
            frame.height = y - frame.top
        spans.append((top, y))
    return spans


def _route(
    source: Card, target: Card, lanes: Mapping[tuple[Card, bool], float], spans: list[tuple[float, float]]
) -> Route:
    def port(card: Card, towards: float) -> float:
        return card.x + max(-0.4 * card.width, min((towards - card.x) / 3, 0.4 * card.width))

    below, above = spans[source.row][1], spans[target.row][0]
    if target.row == source.row + 1:
        start, end, between = port(source, target.x), port(target, source.x), []
    else:
        lane = lanes[_lane_key(source, target)]
        start, end = port(source, lane), port(target, lane)
        between = [(lane, below), (lane, above)]
        if target.row > source.row:
            between = [(lane, spans[source.row + 1][0]), (lane, spans[target.row - 1][1])]
    points = [(start, source.bottom), (start, below), *between, (end, above), (end, target.top)]
    return Route(source, target, points)
