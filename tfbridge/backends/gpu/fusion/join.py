"""Joins two kernels into one, or says why not. Legality comes first, then profit."""

import itertools
from collections.abc import Iterable, Set
from typing import TypeVar

from tfbridge.backends.gpu.fusion.alignment import Alignment
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, Store, bytes_touched, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Contraction, Load, Scalar, postorder
from tfbridge.ir import merge_origins
from tfbridge.ir.index import Axis

MOST_SCALARS = 400
MOST_BUFFERS = 48
MOST_STORES = 48
MOST_LANES = 4
TOO_BIG = "the kernel would be too big"
CONTRACTING = (Kind.PRODUCT, Kind.CONVOLUTION)
SOLITARY = (Kind.SCAN, Kind.SCATTER, Kind.SUPPRESSION, Kind.ROUTINE)


A = TypeVar("A", Load, Store)


class Refused(Exception):
    """Carries the reason why two kernels stay apart."""


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Refused(reason)


def _walks(accesses: Iterable[A]) -> list[A]:
    """One for each way of walking a buffer. The parts of a concatenation differ only in where they start."""
    return list({(a.buffer, a.offset - a.offset.constant): a for a in accesses}.values())


def _meeting(ones: Iterable[A], others: Iterable[Load]) -> list[tuple[A, Load]]:
    pairs = [(a, b) for a, b in itertools.product(_walks(ones), _walks(others)) if a.buffer is b.buffer]
    return sorted(pairs, key=lambda pair: -bytes_touched(pair[1]))


def handed_over(first: Kernel, second: Kernel) -> list[tuple[Store, Load]]:
    """The second kernel's loads of what the first stores, the largest first."""
    return _meeting(first.stores, second.loads)


def _read_by_both(first: Kernel, second: Kernel) -> list[tuple[Load, Load]]:
    return _meeting(first.loads, second.loads)


def forwarded(first: Kernel, second: Kernel) -> Kernel:
    """The second kernel with the first's values in place of loads. Both must be over the same axes."""
    values = {(store.buffer, store.offset): store.value for store in first.stores}
    stored = {store.buffer for store in first.stores}

    def forward(scalar: Scalar) -> Scalar:
        if not isinstance(scalar, Load) or scalar.buffer not in stored:
            return scalar
        value = values.get((scalar.buffer, scalar.offset))
        if value is None or scalar.guard:
            raise Refused("the value is read at another row than the one that computes it")
        return value

    return second.swapped(forward)


def check_kinds(first: Kernel, second: Kernel) -> None:
    """The refusals that cost nothing to find."""
    require(len(first.writes) + len(second.writes) <= MOST_STORES, TOO_BIG)
    for kernel, other in (first, second), (second, first):
        require(kernel.kind not in SOLITARY, f"a {kernel.kind} is a kernel of its own")
        if kernel.kind in (*CONTRACTING, Kind.SORT):
            require(other.kind is Kind.POINTWISE, f"a {kernel.kind} takes in only pointwise work")
    if second.kind not in (Kind.POINTWISE, Kind.REDUCTION):
        operands = postorder(x for product in second.like.every(Contraction) for x in product.operands)
        read = second.own(scalar.buffer for scalar in operands if isinstance(scalar, Load))
        require(set(read).isdisjoint(first.writes), "a product reads each operand many times")


def _spreads_over_lanes(first: Kernel, second: Kernel, rows: Set[Axis], more_rows: Set[Axis]) -> bool:
    """Whether the second only adds a short axis, such as a pixel's channels or a complex number's parts."""
    plain = first.kind is second.kind is Kind.POINTWISE and bool(handed_over(first, second))
    return plain and rows < more_rows and volume(more_rows - rows) <= MOST_LANES


def _check_rows(first: Kernel, second: Kernel, alignment: Alignment) -> None:
    rows = alignment.axes(first.rows), alignment.axes(second.rows)
    reduced = alignment.axes(first.reduced), alignment.axes(second.reduced)
    if all(reduced):
        require(rows[0] == rows[1] and reduced[0] == reduced[1], "the two reduce over different rows")
    elif rows[0] != rows[1] and not _spreads_over_lanes(first, second, *rows):
        whole_rows = rows[0] | reduced[0] == rows[1] | reduced[1]
        contracts = first.kind in CONTRACTING or second.kind in CONTRACTING
        require(whole_rows and not contracts, "the two do not run over the same elements")


def _check_profit(first: Kernel, second: Kernel, joined: Kernel) -> None:
    buffers = {access.buffer for access in joined.accesses}
    require(len(joined.scalars) <= MOST_SCALARS and len(buffers) <= MOST_BUFFERS, TOO_BIG)
    if joined.kind in CONTRACTING:
        after = (any(isinstance(x, Contraction) for x in postorder([store.value])) for store in joined.stores)
        require(all(after), "a product takes in only the work that follows it")
    if joined.kind is Kind.REDUCTION:
        whole = [(a, b) for a, b in _read_by_both(first, second) if volume(a.axes) == volume(joined.axes)]
        same = not whole or any(a.offset.terms == b.offset.terms for a, b in whole)
        require(same, "the reduction's input is read again along other rows")


def join(first: Kernel, second: Kernel) -> Kernel:
    """One kernel that makes the stores of both.

    They must have passed `check_kinds`, and the first must read nothing that the second writes.
    """
    alignment = Alignment(first, second)
    for store, load in handed_over(first, second):
        alignment.match(store.offset, load.offset)
    if first.kind not in CONTRACTING and second.kind not in CONTRACTING:
        for a, b in _read_by_both(first, second):
            alignment.match(a.offset, b.offset)
        for one, other in itertools.product(_walks(first.stores), _walks(second.stores)):
            if one.buffer is other.buffer:
                alignment.match(one.offset, other.offset)
        alignment.match_the_rest()
    _check_rows(first, second, alignment)
    first, second = first.substituted(alignment.mapping), second.substituted(alignment.mapping)
    stores = first.stores + forwarded(first, second).stores
    leader = first if first.reduced else second
    joined = Kernel(leader.rows, leader.reduced, stores, merge_origins(first.origins, second.origins))
    _check_profit(first, second, joined)
    return joined.simplified()
