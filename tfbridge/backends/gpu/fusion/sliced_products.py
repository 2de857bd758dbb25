"""Joins a product of few rows with pointwise work that combines slices of its columns.

The gates of an LSTM or a GRU and a gated perceptron are of this kind. The slices' number becomes a reduced
axis, and each slice a sum along it in which one term is not zero.
"""

from collections.abc import Collection

from tfbridge.backends.gpu.fusion.join import Refused, handed_over, join, require
from tfbridge.backends.gpu.fusion.kernel_graph import KernelGraph
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, Store, make_kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.narrow import is_narrow
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Bound,
    Buffer,
    Change,
    Contraction,
    Inside,
    Literal,
    Load,
    Reduction,
    apply,
    inside,
    literal,
    load,
    postorder,
    replacing,
)
from tfbridge.ir import Combine, Fn, TensorType
from tfbridge.ir.index import Axis, Index
from tfbridge.ir.types import F32, HALVES

MOST_ROWS = 64
"""With more, a launch is a small part of the product's time."""
MOST_SLICES = 4
LEAST_SIDE = 16


def _sliced(product: Kernel, consumer: Kernel) -> Kernel:
    """The product over the columns of one slice, with a store for each slice."""
    (contraction,), store = product.every(Contraction), product.stores[0]
    starts = sorted({x.offset.constant for x in consumer.loads if x.buffer is store.buffer})
    count, distance = len(starts), starts[-1] - starts[0]
    require(
        len(product.stores) == 1 and len(handed_over(product, consumer)) == 1, "it is read in several ways"
    )
    require(1 < count <= MOST_SLICES and volume(product.rows) == count * volume(consumer.rows), "no slices")
    step = distance // (count - 1)
    spans = (x for x in product.rows if store.offset.stride(x) * x.extent == count * step)
    if (columns := next(spans, None)) is None or columns.extent % count:
        raise Refused("the slices are not along one axis")
    weight, other = contraction.operands[:: 1 if columns in contraction.x.axes else -1]
    narrow = is_narrow(product)
    plain = narrow or all(isinstance(x, Load) and x.dtype in HALVES | {F32} for x in (weight, other))
    require(plain and (weight.axes & other.axes) <= contraction.over, "it is not a product of two matrices")
    require(volume(other.axes - contraction.over) <= (1 if narrow else MOST_ROWS), "it has many rows")
    require(min(columns.extent // count, volume(contraction.over)) >= LEAST_SIDE, "it is tiny")

    number = Axis(count)
    split = product.substituted({columns: position([number, Axis(columns.extent // count)])})
    (whole,), stores = split.every(Contraction), []
    for at in range(count):
        term = apply(Fn.SELECT, inside((Bound(number.index - at, 1),)), whole, literal(0, whole.dtype))
        change = Change({number: Index({}, at)})
        change.done[whole] = Reduction(whole.dtype, Combine.SUM, term, frozenset([number]))
        stores.append(split.stores[0].rebuilt(change))
    rows = tuple(axis for axis in split.rows if axis is not number)
    return Kernel(rows, (number, *split.reduced), tuple(stores), product.origins)


def _before_reducing(kernel: Kernel, buffer: Buffer) -> tuple[Kernel, Kernel]:
    """The pointwise work that combines all that a reduction reads of the buffer, and the rest of it."""
    loads = {x for x in kernel.loads if x.buffer is buffer}
    combined = next((x for x in kernel.scalars if loads.issubset(postorder([x]))), None)
    if combined is None or combined.axes != set(kernel.axes):
        raise Refused("the slices do not meet")
    store = Store(Buffer(TensorType(combined.dtype, (volume(kernel.axes),))), position(kernel.axes), combined)
    first = make_kernel(kernel.axes, (), [store], kernel.origins)
    rest = kernel.rebuilt(replacing({combined: load(store.buffer, store.offset)}))
    require(first.kind is Kind.POINTWISE and buffer not in rest.reads, "the slices meet too late")
    return first, rest


def slice_number(pick: Reduction) -> int:
    condition = pick.operand.operands[0]
    assert isinstance(condition, Inside)
    return -condition.guard[0].position.constant


def is_sliced(kernel: Kernel) -> bool:
    def picks(reduction: Reduction) -> bool:
        return [type(x) for x in reduction.operand.operands] == [Inside, Contraction, Literal]

    folded = volume(kernel.every(Reduction)[0].over) if kernel.kind is Kind.REDUCED_PRODUCT else 0
    return 0 < folded <= MOST_SLICES and all(map(picks, kernel.every(Reduction)))


def fuse_sliced_products(kernels: KernelGraph, outputs: set[Buffer], new_state: Collection[Buffer]) -> None:
    fused = False
    for product in [vertex for vertex in kernels.alive if vertex.kernel.kind is Kind.PRODUCT]:
        for consumer in kernels.consumers(product):
            kernel = consumer.kernel
            writes = kernel.patched or any(buffer in new_state for buffer in kernel.writes)
            # Quantising the result needs its maximum, and one block would do all the work before that.
            reduces = kernel.kind is Kind.REDUCTION and is_narrow(product.kernel.like)
            result, rest = product.kernel.writes[0], None
            if not (kernel.kind is Kind.POINTWISE or reduces) or writes or result not in kernel.reads:
                continue
            try:
                if reduces:
                    kernel, rest = _before_reducing(kernel, result)
                sliced = _sliced(product.kernel, kernel)
                require(not kernels.has_detour(product, consumer), "another kernel must run between the two")
                joined = join(sliced, kernel)
            except Refused:
                continue  # The reason for which they were first kept apart stands.
            if rest:
                kernels.merge(joined, product)
                kernels.merge(rest, consumer)
            else:
                kernels.merge(joined, product, consumer)
            fused = True
            break
    if fused:
        kernels.drop_unread_stores(outputs)
