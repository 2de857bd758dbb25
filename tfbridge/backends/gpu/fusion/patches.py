"""Moves the write of a few rows of state into an earlier kernel of their size, once the order is settled."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace

from tfbridge.backends.gpu.fusion.in_place import StateBuffer
from tfbridge.backends.gpu.fusion.join import Refused, check_kinds, join
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer

MOST_PASSED = 32
"""How many kernels a patch may move ahead of."""


def _is_patch(kernel: Kernel) -> bool:
    if not kernel.patched:
        return False
    store, *others = kernel.stores
    in_place = isinstance(store.buffer, StateBuffer) and store.buffer not in kernel.reads
    return in_place and kernel.kind is Kind.POINTWISE and not others and not store.guard


def _hosts(patch: Kernel, earlier: Sequence[Kernel], verdict: Collection[Buffer]) -> list[int]:
    """The positions of the kernels that could take it in, the last one that it needs first."""
    found = []
    for at in reversed(range(max(len(earlier) - MOST_PASSED, 0), len(earlier))):
        kernel, written = earlier[at], {store.buffer for store in earlier[at].stores}
        if not written.isdisjoint(verdict) or any(
            x.buffer is patch.stores[0].buffer for x in kernel.accesses
        ):
            break
        is_needed = not written.isdisjoint(patch.reads)
        by_element = kernel.kind in (Kind.PRODUCT, Kind.REDUCED_PRODUCT) and is_needed
        if (by_element or kernel.kind is Kind.POINTWISE) and volume(kernel.rows) == volume(patch.rows):
            found.append(at)
        if is_needed:
            break
    return found[::-1]


def _take_in(patch: Kernel, earlier: list[Kernel], verdict: Collection[Buffer]) -> bool:
    for at in _hosts(patch, earlier, verdict):
        with contextlib.suppress(Refused):
            check_kinds(earlier[at], patch)
            earlier[at] = join(earlier[at], patch)
            return True
    return False


def merge_patches(
    kernels: Sequence[Kernel], outputs: Collection[Buffer], verdict: Collection[Buffer]
) -> list[Kernel]:
    merged: list[Kernel] = []
    for kernel in kernels:
        if not (_is_patch(kernel) and _take_in(kernel, merged, verdict)):
            merged.append(kernel)
    if len(merged) == len(kernels):
        return merged
    read = {*outputs, *(buffer for kernel in merged for buffer in kernel.reads)}
    untouched = set(kernels)
    return [kernel if kernel in untouched else _without_unread_stores(kernel, read) for kernel in merged]


def _without_unread_stores(kernel: Kernel, read: Collection[Buffer]) -> Kernel:
    kept = (s for s in kernel.stores if s.buffer in read or isinstance(s.buffer, StateBuffer))
    return replace(kernel, stores=tuple(kept)).simplified()
