"""Writes attention as one pass over the keys, with a running softmax. The scores never reach memory."""

import math
from collections.abc import Callable
from typing import NamedTuple

from tfbridge.backends.gpu.codegen.attention_tiling import AttentionTiling, attention_groups, side
from tfbridge.backends.gpu.codegen.functions import LOG2_E, convert
from tfbridge.backends.gpu.codegen.loops import reduced_tile
from tfbridge.backends.gpu.codegen.products import dot, dot_operand
from tfbridge.backends.gpu.codegen.source import Dim, Numbers, Source
from tfbridge.backends.gpu.codegen.tile import Tile
from tfbridge.backends.gpu.fusion.attention import read_attention
from tfbridge.backends.gpu.fusion.masks import Mask, read_mask
from tfbridge.backends.gpu.kernel_ir.calls import Launch
from tfbridge.backends.gpu.kernel_ir.kernel import (
    Kernel,
    Store,
    flatten_groups,
    make_kernel,
    position,
    volume,
)
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Buffer,
    Change,
    Load,
    Reduction,
    Scalar,
    apply,
    literal,
    load,
    replacing,
    uncast,
)
from tfbridge.ir import Combine, Fn, TensorType
from tfbridge.ir.index import ZERO, Axis
from tfbridge.ir.types import F16, F32

SURVEYED_AT_ONCE = 2048


class Reach(NamedTuple):
    """Which keys each query sees: from `first` to before `end`, and all clearly up to before `clear_end`.

    They are loads of what an earlier kernel has found, or else reductions that each block does for itself.
    """

    first: Scalar
    end: Scalar
    clear_end: Scalar | None
    """None where a tile takes no longer with its mask."""

    def rebuilt(self, change: Change) -> "Reach":
        clear_end = self.clear_end and change.scalar(self.clear_end)
        return Reach(change.scalar(self.first), change.scalar(self.end), clear_end)


class _Writer:
    def __init__(
        self,
        kernel: Kernel,
        tiling: AttentionTiling,
        tf32: bool,
        numbers: Numbers,
        reach: Reach | None,
        unless: Scalar | None,
    ) -> None:
        mapping, axes = flatten_groups(attention_groups(kernel))
        if reach:
            # Under a causal mask the last queries take longest, so they start first.
            backwards = Change({axes[1]: axes[1].index * -1 + (axes[1].extent - 1)})
            mapping = {axis: backwards.index(index) for axis, index in mapping.items()}
        self.kernel = kernel.substituted(mapping)
        self._reach = reach and reach.rebuilt(Change(mapping))
        self._parts, self._tf32 = read_attention(self.kernel), tf32
        blocks = 1, tiling.queries, side(axes[2].extent), tiling.keys, side(axes[4].extent)
        self._batch, self._queries, self._width, self._keys, self._depth = map(Dim, axes, blocks)
        self._headroom = 0 if self._parts.value.dtype == F16 else -(-axes[3].extent.bit_length() // 4) * 4
        """The weights are lowered by this many bits, so that no sum overflows unless the result does."""
        self._part = Dim(Axis(tiling.parts), 1)

        self.source = source = Source(self.kernel, numbers)
        self._sharing = source.argument(tiling.parts) if tiling.parts > 1 else "1"
        """How many of the parts take keys."""
        self.blocks = source.open_grid([self._batch, self._part, self._queries])
        if unless:
            source.go_on_if(f"{Tile(source, []).value(unless)} == 0")
        source.open_whole([self._width, self._depth])
        self._scores = Tile(source, [self._queries, self._keys])
        self._result = Tile(source, [self._queries, self._width])
        self._query = dot_operand(source, self._parts.query, [self._queries, self._depth])
        self._largest = source.variable(self._scores.full(-math.inf, F32, [tiling.queries, 1]))
        self._total = source.variable(f"tl.full([{tiling.queries}, 1], 0, tl.float32)")
        self._any_chosen = source.variable(f"tl.full([{tiling.queries}, 1], 0, tl.int32)")
        self._context = source.variable(f"tl.full({self._result.shape}, 0, tl.float32)")

    def walk_keys(self) -> None:
        if self._reach:
            mask = read_mask(self._parts.logit, self._parts.scores)
            assert mask
            self._walk_visible_keys(self._reach, mask)
        elif self._part.tiles > 1:
            self._walk("0", self.source.argument(self._keys.tiles), lambda turn: turn)
        else:
            with self.source.loop([self._keys], rolled=True):
                self._take_tile()

    def _walk(self, start: str, stop: str, tile: Callable[[str], str], clear: Mask | None = None) -> None:
        """Take this block's share of the turns from `start` to `stop`."""
        source, count, part = self.source, self._sharing, self.source.coordinates[self._part.axis]
        first = source.let(f"{start} + {part}")
        turns = f"({stop} - {first} + {count} - 1) // {count}"
        with source.repeat(
            source.let(turns if count == "1" else f"tl.where({part} < {count}, {turns}, 0)")
        ) as step:
            source.open_at([self._keys], source.let(tile(source.let(f"{first} + {step} * {count}"))))
            self._take_tile(clear)

    def _walk_visible_keys(self, reach: Reach, mask: Mask) -> None:
        """First the tiles that need no mask, then the other visible ones, and the hidden ones if they count.

        They count for a query whose largest logit is not far above the hidden ones, as when it sees no key.
        """
        source, block, tiles = self.source, self._keys.block, self.source.argument(self._keys.tiles)
        queries, shape = self._surveyed(reach)
        inside = queries.mask([self._queries.axis]) or True

        def over_queries(extreme: str, scalar: Scalar) -> str:
            otherwise = 0 if extreme == "max" else 2**30
            each = f"tl.broadcast_to(tl.where({inside}, {queries.value(scalar)}, {otherwise}), {shape})"
            return source.let(f"rows.{extreme}_of_all({each})")

        first = source.let(f"tl.minimum({over_queries('min', reach.first)} // {block}, {tiles})")
        end = source.let(f"tl.maximum(({over_queries('max', reach.end)} + {block - 1}) // {block}, {first})")
        clear_first, clear = first, "0"
        if reach.clear_end:
            clear_first = source.let(f"({over_queries('max', reach.first)} + {block - 1}) // {block}")
            clear_end = over_queries("min", reach.clear_end)
            clear = source.let(f"tl.maximum({clear_end} // {block} - {clear_first}, 0)")
        if self._part.tiles > 1:
            # A part that had no visible tile would take its hidden ones.
            visible = f"tl.maximum(tl.maximum({clear}, {end} - {first} - {clear}), 1)"
            self._sharing = source.let(f"tl.minimum({self._sharing}, {visible})")
        if reach.clear_end:
            self._walk("0", clear, lambda turn: f"{clear_first} + {turn}", mask)

        def around_the_clear(turn: str) -> str:
            return f"({first} + {turn} + tl.where({first} + {turn} < {clear_first}, 0, {clear})) % {tiles}"

        start, stop = source.variable(f"{first} * 0"), source.variable(f"{end} - {first} - {clear}")
        with source.repeat(source.argument(2)):
            self._walk(start, stop, around_the_clear)
            outside = self._scores.mask([self._queries.axis])
            safe = f"({self._largest} > float('{mask.level / 2}'))" + (
                f" | ({outside} == 0)" if outside else ""
            )
            source.line(f"{start} = {stop}")
            source.line(
                f"{stop} = tl.where(rows.min_of_all(({safe}).to(tl.int32)) == 1, {stop}, {tiles} - {clear})"
            )

    def _surveyed(self, reach: Reach) -> tuple[Tile, list[int]]:
        """A tile that can give the reach, and the shape in which it does."""
        if isinstance(reach.first, Load):
            return Tile(self.source, [self._queries], zero_fill=True), [self._queries.block]
        keys, queries = self._keys.axis, self._queries
        at_once = SURVEYED_AT_ONCE // (4 if queries.axis in reach.first.axes else 1)
        stores = tuple(Store(Buffer(TensorType(x.dtype, ())), ZERO, x) for x in reach if x)
        survey = Kernel((self._batch.axis, queries.axis), (keys,), stores)
        dims = [queries, Dim(keys, side(keys.extent, at_once))]
        return reduced_tile(self.source, survey, dims), [queries.block, 1]

    def _take_tile(self, clear: Mask | None = None) -> None:
        """With `clear`, the tile is known to lie inside the keys and to be unchanged by that mask."""
        source, scores, parts, keys = self.source, self._scores, self._parts, self._keys
        largest, total, context = self._largest, self._total, self._context
        tf32 = self._tf32 and parts.key.dtype == F32
        key = dot_operand(source, parts.key, [self._depth, keys])
        scores.define(parts.scores, source.let(dot(self._query, key, None, tf32)))
        if clear:
            scores.define(uncast(parts.logit), scores.value(clear.unmasked))
            for condition, holds in clear.constants:
                scores.define(condition, source.let(f"tl.full([], {int(holds)}, tl.int1)"))
        logit = source.let(convert(scores.value(parts.logit), parts.logit.dtype, F32))
        if inside := not clear and scores.mask([keys.axis]):
            logit = source.let(f"tl.where({inside}, {logit}, float('-inf'))")
        raised = source.variable(f"tl.maximum({largest}, rows.max_along({logit}, 1))")
        # While a row has met only -inf, its weights are zero. If that lasts, 0 / 0 gives TensorFlow's NaN.
        shift = source.let(f"tl.where({raised} == float('-inf'), 0.0, {raised})")
        # One fma saves an instruction, but would round a float32 mask's -1e9 by more than a weight can hold.
        exponent = f"({logit} - {shift}) * {LOG2_E}"
        if parts.logit.dtype == F16:
            exponent = f"{logit} * {LOG2_E} - {shift} * {LOG2_E}"
        if self._headroom:
            exponent += f" - {self._headroom}"
        powers = source.let(f"tl.exp2({exponent})")
        decay = source.variable(f"tl.exp2(({largest} - {shift}) * {LOG2_E})")
        source.line(f"{total} = {total} * {decay} + rows.sum_along({powers}, 1)")
        scores.define(parts.softmax, source.let(convert(powers, F32, parts.softmax.dtype)))
        weights = scores.value(parts.weight)
        if inside and parts.weight is not parts.softmax:
            weights = source.let(f"tl.where({inside}, {weights}, {scores.full(0, parts.weight.dtype)})")
        if parts.chosen:
            chosen = source.let(f"({scores.value(parts.chosen)} & {inside or True}).to(tl.int32)")
            chosen = source.let(f"{chosen} + tl.full([1, {keys.block}], 0, tl.int32)")
            source.line(f"{self._any_chosen} = {self._any_chosen} | rows.max_along({chosen}, 1)")
        value = dot_operand(source, parts.value, [keys, self._width])
        source.line(f"{context} = {dot(weights, value, f'{context} * {decay}', tf32)}")
        source.line(f"{largest} = {raised}")

    def store(self) -> None:
        normalized = f"{self._context} * (1 / {self._total})"
        if self._parts.chosen:
            # A row that takes none of its softmax does not see that softmax's NaN.
            unseen = f"tl.where({self._total} == {self._total}, {self._context}, 0.0)"
            normalized = f"tl.where({self._any_chosen} != 0, {normalized}, {unseen})"
        total = self.source.let(f"{self._total} * {2.0**self._headroom}")
        for scalar, name in zip(self._parts.statistics, (self._largest, total)):
            self._result.define(scalar, name)
        self._result.define(self._parts.context, self.source.variable(normalized))
        for store in self.kernel.stores:
            self._result.store(store)

    def store_part(self) -> Kernel:
        """Store this block's running softmax. Returns the kernel that finishes it from all parts."""
        part, rows = self._part.axis, [self._batch.axis, self._queries.axis]

        def stored(name: str, *inner: Axis) -> Load:
            axes = [*rows, part, *inner]
            kept = load(Buffer(TensorType(F32, (volume(axes),))), position(axes))
            self._result.define(kept, name)
            self._result.store(Store(kept.buffer, kept.offset, kept))
            return kept

        def across(combine: Combine, x: Scalar) -> Scalar:
            return Reduction(F32, combine, x, frozenset([part]))

        own, zero = stored(self._largest), literal(0, F32)
        largest = across(Combine.MAX, own)
        shift = apply(Fn.SELECT, apply(Fn.EQ, largest, literal(-math.inf, F32)), zero, largest)
        decay = apply(Fn.EXP, apply(Fn.SUB, own, shift))
        total = across(Combine.SUM, apply(Fn.MUL, stored(self._total), decay))
        context = across(Combine.SUM, apply(Fn.MUL, stored(self._context, self._width.axis), decay))
        normalized = apply(Fn.DIV, context, total)
        if self._parts.chosen:
            chosen = across(Combine.MAX, stored(self.source.let(f"{self._any_chosen}.to(tl.float32)")))
            unseen = apply(Fn.SELECT, apply(Fn.EQ, total, total), context, zero)
            normalized = apply(Fn.SELECT, apply(Fn.NE, chosen, zero), normalized, unseen)
        statistics = largest, apply(Fn.MUL, total, literal(2**self._headroom, F32))
        change = replacing({self._parts.context: normalized, **dict(zip(self._parts.statistics, statistics))})
        return make_kernel(
            [*rows, self._width.axis], [part], [store.rebuilt(change) for store in self.kernel.stores]
        )


def attention_steps(
    kernel: Kernel,
    tiling: AttentionTiling,
    tf32: bool,
    reach: Reach | None,
    numbers: Numbers,
    unless: Scalar | None = None,
) -> list[Kernel | Launch]:
    writer = _Writer(kernel, tiling, tf32, numbers, reach, unless)
    writer.walk_keys()
    afterwards = []
    if tiling.parts > 1:
        afterwards.append(writer.store_part())
    else:
        writer.store()
    return [writer.source.finish(writer.blocks, tiling.warps, tiling.stages, contract=True), *afterwards]
