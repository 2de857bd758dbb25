"""Moves the write of a few rows of state into an earlier kernel of their size, once the order is settled."""

import contextlib
from collections.abc import Collection, Sequence
from dataclasses import replace

from tfbridge.backends.gpu.fusion.in_place import StateBuffer
from tfbridge.backends.gpu.fusion.join import Refused, check_kinds, handed_over, join
from tfbridge.backends.gpu.fusion.sliced_products import is_sliced
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer
from tfbridge.ir import merge_origins
from tfbridge.ir.index import unflatten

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
        # A library could no longer run a plain product that took in other work.
        is_open = (
            kernel.kind is Kind.POINTWISE or is_sliced(kernel) or (is_needed and kernel.kind is Kind.PRODUCT)
        )
        if is_open and volume(kernel.rows) == volume(patch.rows):
            found.append(at)
        if is_needed:
            break
    return found[::-1]


def _joined(host: Kernel, patch: Kernel) -> Kernel:
    check_kinds(host, patch)
    if host.kind is Kind.POINTWISE or handed_over(host, patch):
        return join(host, patch)
    places = unflatten(position(host.rows), [axis.extent for axis in patch.rows])
    stores = host.stores + patch.substituted(dict(zip(patch.rows, places))).stores
    return Kernel(host.rows, host.reduced, stores, merge_origins(host.origins, patch.origins)).simplified()


def _take_in(patch: Kernel, earlier: list[Kernel], verdict: Collection[Buffer]) -> bool:
    for at in _hosts(patch, earlier, verdict):
        with contextlib.suppress(Refused):
            earlier[at] = _joined(earlier[at], patch)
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
