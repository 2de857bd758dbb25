"""Writes pointwise kernels, reductions, scans, sorts and scatters."""

from collections.abc import Sequence

from tfbridge.backends.gpu.codegen.functions import COMBINERS, spell_function
from tfbridge.backends.gpu.codegen.pairs import first_halves
from tfbridge.backends.gpu.codegen.source import Dim, Numbers, Source
from tfbridge.backends.gpu.codegen.tile import Tile
from tfbridge.backends.gpu.codegen.tiling import Tiling
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Reduction,
    Running,
    Scalar,
    Sorted,
    axes_of,
    literal,
    postorder,
)


class _Writer:
    """Rows that fit one tile stay in registers. Longer ones are read once for each round of reductions."""

    def __init__(self, kernel: Kernel, dims: Sequence[Dim], source: Source) -> None:
        self.kernel, self.source, self.tile = kernel, source, Tile(source, dims)
        # Where the tile's lanes lie along the pairs, whole words would have to be dealt out again.
        lanes = {dim.axis for dim in self.tile.dims[-1:]}
        self.tile.first_halves = first_halves(x for x in kernel.loads if lanes <= x.axes)
        self.inner = [dim for dim in dims if dim.axis in kernel.reduced]
        self.looped = any(dim.tiles > 1 for dim in self.inner)
        self.row_shape = [1 if dim in self.inner else dim.block for dim in self.tile.dims]

    def reduce_all(self) -> None:
        for reductions in self.kernel.rounds:
            self._reduce(reductions)

    def write(self) -> None:
        self.reduce_all()
        for scalar in self.kernel.every(Sorted):
            self._sort(scalar)
        along_rows = [s for s in self.kernel.stores if axes_of([s.offset]).intersection(self.kernel.reduced)]
        for store in self.kernel.stores:
            if store not in along_rows:
                self.tile.store(store)
        if along_rows:
            self._hoist([store.value for store in along_rows])
            carries = {scan: self._start(scan, self.row_shape) for scan in self.kernel.every(Running)}
            with self.source.loop(self.inner):
                for scan, carry in carries.items():
                    self._scan(scan, carry)
                for store in along_rows:
                    self.tile.store(store)

    def _hoist(self, roots: Sequence[Scalar]) -> None:
        for scalar in list(postorder(roots, self.tile.knows)):
            if scalar.axes.isdisjoint(self.kernel.reduced):
                self.tile.value(scalar)

    def _start(self, scalar: Reduction | Running, shape: Sequence[int]) -> str:
        return self.source.variable(
            self.tile.full(scalar.combine.identity(scalar.dtype), scalar.dtype, shape)
        )

    def _elements(self, scalar: Reduction | Running) -> str:
        """The operand over the whole tile, with the identity beyond the row's end."""
        value = self.tile.value(scalar.operand)
        if mask := self.tile.mask(self.kernel.reduced):
            identity = literal(scalar.combine.identity(scalar.dtype), scalar.dtype)
            value = f"tl.where({mask}, {value}, {self.tile.value(identity)})"
        return self.source.let(f"tl.broadcast_to({value}, {self._shape(scalar)})")

    def _shape(self, scalar: Reduction | Running) -> list[int]:
        """Size 1 along the rows that it does not vary along, as a store of it expects."""
        return [dim.block if dim in self.inner or dim.axis in scalar.axes else 1 for dim in self.tile.dims]

    def _combined(self, scalar: Reduction | Running, x: str, y: str) -> str:
        return spell_function(COMBINERS[scalar.combine], scalar.dtype, [x, y])

    def _across_tile(self, scalar: Reduction | Running, value: str) -> str:
        for at, dim in reversed(list(enumerate(self.tile.dims))):
            if dim in self.inner:
                value = self.source.variable(f"rows.{scalar.combine.name.lower()}_along({value}, {at})")
        return value

    def _reduce(self, reductions: Sequence[Reduction]) -> None:
        self._hoist([reduction.operand for reduction in reductions])
        totals = {r: self._start(r, self._shape(r)) for r in reductions if self.looped}
        with self.source.loop(self.inner):
            for reduction in reductions:
                elements = self._elements(reduction)
                if self.looped:
                    total = totals[reduction]
                    self.source.line(f"{total} = {self._combined(reduction, total, elements)}")
                else:
                    totals[reduction] = elements
        for reduction, total in totals.items():
            self.tile.define(reduction, self._across_tile(reduction, total))

    def _sort(self, scalar: Sorted) -> None:
        self.source.open_whole(self.inner)
        elements = f"tl.broadcast_to({self.tile.value(scalar.operand)}, {self.tile.shape})"
        self.tile.define(
            scalar, self.source.variable(f"network.{'merge' if scalar.bitonic else 'sort'}({elements})")
        )

    def _scan(self, scan: Running, carry: str) -> None:
        elements, at = self._elements(scan), self.tile.dims.index(self.inner[0])
        running = f"rows.running_{scan.combine.name.lower()}({elements}, {at})"
        self.tile.define(scan, self.source.variable(self._combined(scan, carry, running)))
        if self.looped:
            self.source.line(f"{carry} = {self._combined(scan, carry, self._across_tile(scan, elements))}")


def reduced_tile(source: Source, kernel: Kernel, dims: Sequence[Dim]) -> Tile:
    """A tile that knows the kernel's reductions, for use within another kernel. The rows' dims are open."""
    writer = _Writer(kernel, dims, source)
    writer.reduce_all()
    return writer.tile


def write_loops(kernel: Kernel, tiling: Tiling, contract: bool, numbers: Numbers) -> Launch:
    kernel, axes = kernel.regrouped(tiling.groups)
    dims = [Dim(axis, block) for axis, block in zip(axes, tiling.blocks)]
    source = Source(kernel, numbers)
    blocks = source.open_grid([dim for dim in dims if dim.axis in kernel.rows])
    _Writer(kernel, dims, source).write()
    return source.finish(blocks, tiling.warps, contract=contract)
