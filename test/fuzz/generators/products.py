"""Matrix products and Einsum."""

import numpy as np

from test.fuzz.generators.registry import generates
from tfbridge.ir.types import BF16, F32, I8, I32, U8


def _operands(g, x, batch, flags):
    """`x` on either side of a product, with a partner that fits."""
    on_left = g.chance(0.6)
    own, other = flags if on_left else flags[::-1]
    inner = x.shape[-1 if on_left != own else -2]
    matrix = (inner, g.size())[:: 1 if on_left != other else -1]
    return [x, g.like(x.dtype, (*batch, *matrix))][:: 1 if on_left else -1]


@generates("MatMul", weight=5)
def matmul(g, op):
    flags = g.flags("transpose_a", "transpose_b")
    g.emit(op, *_operands(g, g.operand(rank=2), (), list(flags.values())), **flags)


@generates("BatchMatMulV2", weight=5)
@generates("BatchMatMul BatchMatMulV3", weight=2)
def batch_matmul(g, op):
    x, attrs = g.operand(least_rank=2), g.flags("adj_x", "adj_y")
    batch = x.shape[:-2] if op == "BatchMatMul" else g.broadcast_shape(x.shape[:-2])
    operands = _operands(g, x, batch, list(attrs.values()))
    if op == "BatchMatMulV3":
        attrs["Tout"] = x.dtype
        if g.chance(0.25):
            first, second, attrs["Tout"] = g.pick([(I8, I8, I32), (U8, I8, I32), (BF16, I8, BF16)])
            operands = [g.fresh(dtype, each.shape) for dtype, each in zip((first, second), operands)]
    g.emit(op, *operands, **attrs)


@generates("Einsum", weight=7)
def einsum(g, op):
    x, unused, sizes = g.operand(), list("abcdefghijk"), {}

    def label(size):
        same = [name for name in sizes if sizes[name] == size]
        name = g.pick(same) if same and g.chance(0.15) else unused.pop(0)
        sizes[name] = size
        return name

    start = g.between(0, x.rank)
    stop = g.between(start, x.rank) if g.chance(0.35) else start
    dots = ["..."] if stop > start or g.chance(0.1) else []
    terms = [[*map(label, x.shape[:start]), *dots, *map(label, x.shape[stop:])]]
    operands = [x]
    if g.chance(0.8):
        second = [name for name in sizes if g.chance(0.6)] + [label(g.size()) for _ in range(g.between(0, 2))]
        second += dots * g.chance(0.7)
        g.random.shuffle(second)
        covered = g.broadcast_shape(x.shape[start:stop])
        shape = [size for name in second for size in (covered if name == "..." else [sizes[name]])]
        terms.append(second)
        operands.append(g.like(x.dtype, shape))
    output = [name for name in sizes if g.chance(0.4 if all(name in term for term in terms) else 0.85)]
    output += output[:1] * g.chance(0.05) + dots
    g.random.shuffle(output)
    order = g.pick([1, -1])
    g.emit(op, operands[::order], equation=",".join(map("".join, terms[::order])) + "->" + "".join(output))


@generates("quantised_product")
def quantised_product(g, _):
    """Both operands are rounded to levels, so the product may run in int8."""

    def rounded(x):
        low, high = (g.leaf(np.float32(g.pick(ends))) for ends in ([-6, -1.3, 0], [0.7, 2, 6]))
        attrs = {"num_bits": g.pick([4, 8, 8]), **g.flags("narrow_range")}
        if g.chance(0.5):
            return g.emit("FakeQuantWithMinMaxVars", x, low, high, **attrs)
        return g.emit(
            "QuantizeAndDequantizeV2",
            x,
            low,
            high,
            axis=-1,
            **attrs,
            **g.flags("signed_input", "range_given"),
        )

    convolves = g.chance(0.5)
    x = g.operand(dtypes={F32}, rank=4 if convolves else g.between(2, 3))
    taps = (g.between(1, 3), g.between(1, 3)) if convolves else ()
    operands = rounded(x), rounded(g.leaf(g.array(F32, (*taps, x.shape[-1], g.between(1, 5)))))
    if convolves:
        g.emit("Conv2D", *operands, strides=[1, *[g.between(1, 2)] * 2, 1], padding="SAME")
    else:
        g.emit("BatchMatMulV2", *operands)
