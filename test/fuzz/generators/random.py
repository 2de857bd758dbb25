"""Random ops. A stateful one has no one answer, so only a property of its numbers is compared."""

import numpy as np

from test.fuzz.generators.registry import generates
from test.fuzz.oracle import Unsound
from tfbridge.ir.types import FLOATS, I32, I64, U64


def _whole_range(g, dtype, count):
    limits = np.iinfo(dtype)
    return g.leaf(g.arrays.integers(limits.min, limits.max, count, dtype, endpoint=True))


def _seed(g):
    return _whole_range(g, g.pick([I32, I64]), 2)


def _shape(g):
    return g.ints(g.pick(g.pool).shape if g.pool and g.chance(0.7) else g.shape(g.between(0, 3)))


def _source(g, op):
    if not op.endswith("V2"):
        return [_seed(g)]
    if g.chance(0.5):
        return [_whole_range(g, U64, 1), _whole_range(g, U64, 2), g.ints(g.pick([1, 3]), I32)]
    return [*g.emit("StatelessRandomGetKeyCounter", _seed(g)), g.constant(1, I32)]


@generates("StatelessRandomGetKeyCounter StatelessRandomGetKeyCounterAlg")
def key_and_counter(g, op):
    g.emit(op, _seed(g))


@generates("StatelessRandomGetAlg")
def algorithm(g, op):
    g.emit(op)


@generates(
    """StatelessRandomNormal StatelessRandomNormalV2 StatelessRandomUniform StatelessRandomUniformFullInt
    StatelessRandomUniformFullIntV2 StatelessRandomUniformV2 StatelessTruncatedNormal
    StatelessTruncatedNormalV2"""
)
def numbers(g, op):
    g.emit(op, _shape(g), *_source(g, op), dtype=g.dtype())


@generates("StatelessRandomUniformInt StatelessRandomUniformIntV2")
def integers(g, op):
    dtype, low = g.pick([I32, I64]), g.between(-5, 5)
    ends = (g.leaf(np.asarray(end, dtype)) for end in (low, low + g.pick([1, 2, 7, 2**30])))
    g.emit(op, _shape(g), *_source(g, op), *ends)


@generates("StatelessRandomGammaV3", weight=0.3)
def gamma(g, op):
    shape = g.shape(g.between(0, 2))
    alpha = g.fresh(g.dtype(), shape[g.between(0, len(shape)) :], positive=True)
    g.emit(op, g.ints(shape), *_source(g, "V2"), alpha)


@generates("StatelessMultinomial")
def multinomial(g, op):
    g.emit(op, g.operand(rank=2), g.ints(g.between(0, 4), I32), _seed(g), output_dtype=g.pick([I32, I64]))


@generates("dropout", weight=2)
def dropout(g, _):
    x = g.operand(dtypes=FLOATS)
    noise = g.emit("StatelessRandomUniformV2", g.emit("Shape", x), *_source(g, "V2"), dtype=x.dtype)
    g.emit("SelectV2", g.emit("GreaterEqual", noise, g.constant(0.25, x.dtype)), x, g.constant(0, x.dtype))


@generates("Multinomial RandomStandardNormal RandomUniform RandomUniformInt TruncatedNormal", weight=2)
def stateful(g, op):
    if g.exportable:
        raise Unsound(f"{op}: a bundle has no seed for it")
    if op == "Multinomial":
        logits = g.operand(rank=2)
        x, limit = g.emit(op, logits, g.ints(g.between(0, 4), I32)), logits.shape[1] + 1
    elif op == "RandomUniformInt":
        dtype = g.pick([I32, I64])
        x, limit = g.emit(op, _shape(g), g.constant(-3, dtype), g.constant(4, dtype)), 4
    else:
        x = g.emit(op, _shape(g), dtype=g.dtype(), seed=g.between(0, 1))
        limit = {"RandomUniform": 1, "TruncatedNormal": 2.5, "RandomStandardNormal": 6}[op]
    g.pool.remove(x)
    g.emit("Less", x, g.constant(limit, x.dtype))
