"""The chains that models are made of, which Grappler and the passes rewrite and chance seldom draws."""

from test.fuzz.generators.images import sliding
from test.fuzz.generators.registry import generates
from tfbridge.ir.types import BOOL, F32, FLOATS, I32


def _weight(g, x, *shape, positive=False):
    return g.weight(g.array(x.dtype, shape, positive))


def _epilogue(g, x):
    channels = x.shape[-1]
    if g.chance(0.7):
        x = g.emit("BiasAdd", x, _weight(g, x, channels))
    if x.rank == 4 and x.dtype == F32 and g.chance(0.3):
        vectors = [_weight(g, x, channels, positive=i == 3) for i in range(4)]
        x = g.emit("FusedBatchNormV3", x, *vectors, is_training=False)[0]
    for op in g.random.sample(["Mul", "AddV2", "Sub", "RealDiv"], g.between(0, 2)):
        x = g.emit(op, x, _weight(g, x, channels, positive=op == "RealDiv"))
    if g.chance(0.3):
        x = g.emit("AddV2", x, g.like(x.dtype, x.shape))
    if g.chance(0.15):
        g.emit("Mul", x, g.emit("Sigmoid", x))
    elif g.chance(0.7):
        g.emit(g.pick(["Relu", "Relu6", "Elu", "Tanh", "Sigmoid", "LeakyRelu"]), x)


@generates("dense", weight=2)
def dense(g, op):
    """One layer, or several of the same input, which the passes may join."""
    x = g.operand(least_rank=2, dtypes=FLOATS)
    for _ in range(g.pick([1, 1, 2, 3])):
        product = "MatMul" if x.rank == 2 else "BatchMatMulV2"
        _epilogue(g, g.emit(product, x, _weight(g, x, x.shape[-1], g.size())))


@generates("convolution_layer", weight=2)
def convolution_layer(g, op):
    x = g.operand(rank=4, dtypes=FLOATS)
    if g.chance(0.3):
        x = g.emit("Pad", x, g.constant([[0, 0], [1, g.between(0, 1)], [g.between(0, 2), 1], [0, 0]], I32))
    window, attrs = sliding(g, x.shape)
    attrs["strides"][2] = attrs["strides"][1]
    kind = g.pick(["Conv2D", "Conv2D", "DepthwiseConv2dNative"])
    _epilogue(g, g.emit(kind, x, _weight(g, x, *window, x.shape[-1], g.between(1, 3)), **attrs))


@generates("normalisation")
def normalisation(g, op):
    x = g.operand(least_rank=1, dtypes=FLOATS)
    axis = g.constant([g.pick([-1, -1, g.axis(x.rank)])], I32)
    centred = g.emit("Sub", x, g.emit("Mean", x, axis, keep_dims=True))
    variance = g.emit("Mean", g.emit("Square", centred), axis, keep_dims=True)
    g.emit("Mul", centred, g.emit("Rsqrt", g.emit("AddV2", variance, g.constant(0.01, x.dtype))))


@generates("attention")
def attention(g, op):
    query = g.operand(rank=4, dtypes=FLOATS)
    batch, _, heads, depth = query.shape
    key, value = (g.like(query.dtype, shape) for shape in [(batch, g.size(), heads, depth)] * 2)
    scores = g.emit("Einsum", [query, key], equation="bqhd,bkhd->bhqk")
    if g.chance(0.6):
        scores = g.emit("Mul", scores, g.constant(0.25, query.dtype))
    if g.chance(0.3):
        scores = g.emit("AddV2", scores, g.like(query.dtype, scores.shape[-2:]))
    elif g.chance(0.3):
        masked = g.constant(g.pick([-1e4, float("-inf")]), query.dtype)
        scores = g.emit("SelectV2", g.like(BOOL, scores.shape[-2:]), scores, masked)
    g.emit("Einsum", [g.emit("Softmax", scores), value], equation="bhqk,bkhd->bqhd")
