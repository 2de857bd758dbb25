"""Reductions, scans and softmaxes."""

from test.fuzz.generators.registry import generates
from tfbridge.ir.types import I32, I64


@generates("Max Mean Sum", weight=4)
@generates("All Any Min Prod")
def reduce(g, op):
    x = g.operand(least_rank=g.chance(0.9))
    axes = g.axis(x.rank) if x.rank and g.chance(0.5) else g.axes(x.rank)
    g.emit(op, x, g.ints(axes), **g.flags("keep_dims"))


@generates("ArgMax ArgMin")
def search(g, op):
    x = g.operand(least_rank=1)
    g.emit(op, x, g.ints(g.axis(x.rank)), output_type=g.pick([I32, I64]))


@generates("Cumprod Cumsum CumulativeLogsumexp")
def scan(g, op):
    x = g.operand(least_rank=1)
    g.emit(op, x, g.ints(g.axis(x.rank)), **g.flags("exclusive", "reverse"))


@generates("Softmax", weight=3)
@generates("L2Loss LogSoftmax")
def whole_rows(g, op):
    g.emit(op, g.operand(least_rank=1))


@generates("SoftmaxCrossEntropyWithLogits")
def cross_entropy(g, op):
    x = g.operand(rank=2)
    g.emit(op, x, g.like(x.dtype, g.pick([x.shape, x.shape, (1, x.shape[1])]), positive=g.chance(0.7)))


@generates("SparseSoftmaxCrossEntropyWithLogits")
def sparse_cross_entropy(g, op):
    x = g.operand(rank=2)
    g.emit(op, x, g.indices(x.shape[:1], x.shape[1]))
