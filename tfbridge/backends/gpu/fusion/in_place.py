"""Moves the new values of state into the old ones' memory, wherever the old ones can all be read first.

Until here every buffer is written once. Afterwards a StateBuffer stands for each of its values in turn.
"""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from tfbridge.backends.gpu.fusion.kernel_graph import KernelGraph, Vertex
from tfbridge.backends.gpu.fusion.memory_order import frugal_order
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, Store, make_kernel, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Contraction, Load, Scalar, axes_of, load
from tfbridge.ir.index import Axis


class StateBuffer(Buffer):
    """An input that a program writes."""


def writes_state(kernel: Kernel) -> bool:
    return any(isinstance(buffer, StateBuffer) for buffer in kernel.writes)


class Update(NamedTuple):
    versions: Sequence[Buffer]
    """The state, what each scatter into it gives, and last its new value."""
    copies: Sequence[Vertex]
    """What copies each version into the next for a scatter, and is not needed in place."""


def in_place_order(
    kernels: KernelGraph, updates: Iterable[Update], verdict: Sequence[Buffer]
) -> list[Kernel]:
    """The kernels in order. None writes state before the verdict is known."""
    urgent = kernels.needed_for(verdict)
    later = {vertex: dict.fromkeys(kernels.consumers(vertex)) for vertex in kernels.alive}
    homes: dict[Buffer, Buffer] = {}
    dropped: set[Vertex] = set()
    # Where two updates exclude each other, the smaller one takes the detour through a temporary.
    for update in sorted(updates, key=lambda update: -update.versions[0].type.nbytes):
        state, *newer = update.versions
        early = any(writer in urgent for version in newer for writer in kernels.writers[version])
        if not early and _ordered(kernels, update.versions, later):
            homes |= dict.fromkeys(newer, state)
            dropped.update(update.copies)
        else:
            copy = Vertex(_copy(newer[-1], state))
            later[copy] = {}
            for vertex in [*kernels.readers[state], *kernels.writers[newer[-1]]]:
                later[vertex][copy] = None
    moved = {vertex: None if vertex in dropped else _moved(vertex.kernel, homes) for vertex in later}
    writers = {vertex for vertex, kernel in moved.items() if kernel is None or writes_state(kernel)}
    return frugal_order(moved, later, urgent, writers)


def _ordered(
    kernels: KernelGraph, versions: Sequence[Buffer], later: dict[Vertex, dict[Vertex, None]]
) -> bool:
    """Put each version's readers before the next one's writers, or else change nothing."""
    added: list[tuple[Vertex, Vertex]] = []
    for old, new in itertools.pairwise(versions):
        for writer in kernels.writers[new]:
            readers = [reader for reader in kernels.readers[old] if reader is not writer]
            if not _may_overwrite(writer.kernel, old, new) or _reaches(writer, readers, later):
                for first, second in added:
                    del later[first][second]
                return False
            for reader in readers:
                if writer not in later[reader]:
                    later[reader][writer] = None
                    added.append((reader, writer))
    return True


def _reaches(start: Vertex, targets: Sequence[Vertex], later: Mapping[Vertex, Iterable[Vertex]]) -> bool:
    seen, pending = set(), [start]
    while pending:
        found = [vertex for vertex in later[pending.pop()] if vertex not in seen]
        seen.update(found)
        pending += found
    return not seen.isdisjoint(targets)


def _may_overwrite(kernel: Kernel, old: Buffer, new: Buffer) -> bool:
    """Whether each old element is read only at the one point that replaces it."""
    loads = [x for x in kernel.loads if x.buffer is old]
    if not loads:
        return True
    store, *others = (store for store in kernel.stores if store.buffer is new)
    plain = kernel.kind is Kind.POINTWISE and not others and not store.guard
    once = volume(axes_of([store.offset])) == volume(kernel.axes)
    return plain and once and all(x.offset == store.offset for x in loads)


def _copy(source: Buffer, target: Buffer) -> Kernel:
    axis = Axis(source.type.size)
    return make_kernel([axis], (), [Store(target, axis.index, load(source, axis.index))])


def _moved(kernel: Kernel, homes: Mapping[Buffer, Buffer]) -> Kernel:
    def swap(scalar: Scalar) -> Scalar:
        if isinstance(scalar, Load) and scalar.buffer in homes:
            return load(homes[scalar.buffer], scalar.offset, scalar.guard)
        if isinstance(scalar, Contraction) and scalar.convolved:
            first, second = (homes.get(x, x) for x in scalar.convolved.operands)
            convolved = scalar.convolved._replace(operands=(first, second))
            return Contraction(scalar.dtype, scalar.x, scalar.y, scalar.over, convolved)
        return scalar

    if all(buffer not in homes for buffer in [*kernel.reads, *kernel.writes]):
        return kernel
    kernel = kernel.swapped(swap)
    return replace(
        kernel, stores=tuple(replace(s, buffer=homes.get(s.buffer, s.buffer)) for s in kernel.stores)
    )
