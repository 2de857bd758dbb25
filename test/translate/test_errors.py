"""The shape errors of the other ops. TensorFlow must refuse each case too."""

import numpy as np
import pytest

import tfbridge
from test.support.numbers import Random, boolean, draw, f32, f64
from test.support.oracle import check_error, tf
from test.translate.helpers import raw
from tfbridge.ir.types import format_shape

u64 = Random(np.dtype("uint64"))
IMAGE, ONES = (1, 4, 4, 2), [1, 1, 1, 1]
SLIDING = {"strides": ONES, "padding": "VALID"}
POOLING = SLIDING | {"ksize": [1, 2, 2, 1]}
LISTS = {"AddN": 2, "ConcatV2": 2, "Pack": 2}
"""How many of these ops' inputs make up their first, which is a list."""


def fault(op, *inputs, says, **attrs):
    """A tuple is the shape of a float32 input; a list or a number is an int32 input."""
    inputs = [f32[x] if type(x) is tuple else np.int32(x) if type(x) in (list, int) else x for x in inputs]
    return pytest.param(op, inputs, attrs, says, id=f"{op}-{says}")


# The float64 cases are those where oneDNN's float32 kernel checks less, or raises another error.
FAULTS = [
    fault("AddV2", (2, 3), (4,), says="must be equal or 1, but are 3 vs 4"),
    fault("Mul", (2, 3), (2,), says="With a dimension of size 1 at the end of y"),
    fault("Sub", (0,), (2,), says="0 vs 2"),
    fault("Less", (5, 2, 3), (4, 1), says="dimension 1 is 2"),
    fault("Equal", (2,), (3,), says="2 vs 3"),
    fault("Atan2", (2,), (3,), says="2 vs 3"),
    fault("FloorMod", (2,), (3,), says="2 vs 3"),
    fault("Pow", (2,), (3,), says="2 vs 3"),
    fault("AddN", (2, 3), (2, 1), says="dimension 1 differs: 3 vs 1"),
    fault("SelectV2", boolean[2], (3,), (), says="2 vs 3"),
    fault("Select", boolean[3], (2, 3), (2, 3), says="chooses rows"),
    fault("Select", boolean[()], (2, 3), (3,), says="rank 2 and rank 1"),
    fault("ReluGrad", (2, 3), (2, 4), says="3 vs 4"),
    fault("TanhGrad", (2, 3), (2, 4), says="6 vs 8"),
    fault("Bitcast", (3,), type="float64", says="must be 2, but dimension 0 is 3"),
    fault("BiasAdd", (2, 3), (4,), says="4 vs 3"),
    fault("BiasAdd", (3,), (3,), says="at least rank 2"),
    fault("BiasAdd", (2, 3), (1, 3), says="bias must have rank 1"),
    fault("FusedBatchNormV3", IMAGE, (3,), (2,), (2,), (2,), says="scale must have one element for each"),
    fault("Sum", (2, 3), 2, says="axis 2 is out of range for rank 2"),
    fault("Mean", (2, 3), [0, -3], says="from -2 to 1"),
    fault("Max", (2, 3), [1, -1], says="dimension 1 more than once"),
    fault("ArgMax", (2, 0), 1, says="dimension 1 is 0"),
    fault("ArgMin", (2, 3), 2, says="out of range"),
    fault("Cumsum", (), 0, says="a scalar has no dimensions"),
    fault("Softmax", f64[()], says="at least rank 1"),
    fault("SoftmaxCrossEntropyWithLogits", (2, 3), (2, 4), says="3 vs 4"),
    fault("SparseSoftmaxCrossEntropyWithLogits", (2, 3), [0], says="2 vs 1"),
    fault("Reshape", (2, 3), [4, 2], says="tensor has 6 and the new shape [4,2] has 8"),
    fault("Reshape", (2, 3), [4, -1], says="not a multiple of 4"),
    fault("Reshape", (2, 3), [-1, -1], says="only one size may be -1"),
    fault("Reshape", (2, 3), [-2, 3], says="-1 or more"),
    fault("ExpandDims", (2, 3), 3, says="from -3 to 2"),
    fault("Squeeze", (1, 3), axis=[1], says="dimension 1 is 3"),
    fault("EnsureShape", (2, 3), shape=[None, 4], says="[?,4], but dimension 1 is 3"),
    fault("EnsureShape", (2, 3), shape=[None], says="of rank 1"),
    fault("BroadcastTo", (2, 3), [4, 3], says="dimension 0 must be 1 or 4"),
    fault("BroadcastTo", (1, 3), [3], says="rank 2 is more than rank 1"),
    fault("BroadcastGradientArgs", [2, 3], [4], says="3 vs 4"),
    fault("Tile", (2, 3), [2], says="has 1 for rank 2"),
    fault("Fill", [2, -1], (), says="-1 for dimension 1"),
    fault("Fill", [2], (2,), says="value must be a scalar"),
    fault("Range", 0, 5, 0, says="delta cannot be 0"),
    fault("Range", 5, 0, 1, says="must lead from start to limit"),
    fault("OneHot", [1], -1, (), (), says="depth cannot be negative"),
    fault("ConcatV2", (2, 3), (4, 5), 0, says="dimension 1 of values[0] and values[1] differs: 3 vs 5"),
    fault("ConcatV2", (2, 3), (3,), 0, says="rank 2 and rank 1"),
    fault("Pack", (2, 3), (2, 4), says="3 vs 4"),
    fault("Unpack", (2, 3), num=3, says="dimension 0 must equal num"),
    fault("Split", 1, (2, 5), num_split=2, says="2 equal parts, but is 5"),
    fault("SplitV", (2, 5), [2, 2], 1, num_split=2, says="must add up to dimension 1"),
    fault("SplitV", (2, 5), [-1, -1], 1, num_split=2, says="one entry of -1"),
    fault("StridedSlice", (2,), [2], [3], [1], shrink_axis_mask=1, says="index 2 is out of range"),
    fault("StridedSlice", (2,), [0], [1], [0], says="a stride cannot be 0"),
    fault("StridedSlice", (2,), [0, 0], [1, 1], [1, 1], says="at least rank 2"),
    fault("StridedSlice", (2,), [0, 0], [1, 1], [1, 1], ellipsis_mask=3, says="one ellipsis"),
    fault("StridedSliceGrad", [5], [0], [2], [1], (3,), says="3 vs 2"),
    fault("ReverseV2", (2, 3), [0, -2], says="more than once"),
    fault("ReverseV2", (0, 3), [0, 0], says="dimension 0 more than once"),
    fault("ReverseV2", (), [0], says="rank 0"),
    fault("Roll", (2, 3), [1, 1], [0], says="2 vs 1"),
    fault("Pad", (2, 3), [[1, 1]], says="the shape [2,2]"),
    fault("Pad", (2,), [[1, -1]], says="cannot be negative"),
    fault("MirrorPad", (3,), [[3, 0]], mode="REFLECT", says="less than the size"),
    fault("SpaceToDepth", (1, 4, 5, 1), block_size=2, says="dimension 2 must be a multiple of 2"),
    fault("DepthToSpace", IMAGE, block_size=2, says="dimension 3 must be a multiple of 4"),
    fault("SpaceToBatchND", IMAGE, block_shape=[3], paddings=[[0, 1]], says="multiple of 3"),
    fault("BatchToSpaceND", (2, 1), block_shape=[2], crops=[[2, 1]], says="exceed dimension 1"),
    fault("DataFormatVecPermute", [1, 2, 3], says="but is 3"),
    fault("GatherV2", (2, 3), [0], 2, says="out of range for rank 2"),
    fault("GatherV2", (2, 3), [[0]] * 3, 1, batch_dims=1, says="2 vs 3"),
    fault("GatherV2", (0, 3), [0], 0, says="[0, 0)"),
    fault("GatherV2", (2, 3), [[0]] * 2, 0, batch_dims=1, says="must come after the 1 batch"),
    fault("GatherNd", (0, 3), [[0]], says="nothing to gather"),
    fault("GatherNd", (2, 3), [[0, 0, 0]], says="is 3 for rank 2"),
    fault("ScatterNd", [[0], [1]], (2, 4), [5, 3], says="4 vs 3"),
    fault("TensorScatterAdd", (4, 3), [2], (3,), says="indices must have at least rank 2"),
    fault("TensorScatterUpdate", (0,), [[0]], (1,), says="nowhere to write"),
    fault("UnsortedSegmentSum", (2, 3), [0, 0, 0], 2, says="2 vs 3"),
    fault("TopKV2", (2, 3), 4, says="dimension 1, which is 3"),
    fault("MatrixBandPart", (2, 3), 3, 0, says="num_lower may be at most"),
    fault("MatrixDiagPartV3", (2, 3), 3, (), says="diagonal 3 is outside"),
    fault("MatrixDiagV3", (2, 3), [-1, 1], -1, -1, (), says="k names 3 diagonals"),
    fault("MatrixDiagV3", (2, 3), [1, 0], -1, -1, (), says="lower diagonal first"),
    fault("MatrixDiagV3", (3,), 0, 4, 4, (), says="only one of the two"),
    fault("Conv2D", IMAGE, (2, 2, 3, 1), **SLIDING, says="multiple of the filter's"),
    fault("Conv2D", IMAGE, (2, 2, 1, 3), **SLIDING, says="divide among 2 groups"),
    fault("Conv2D", IMAGE, (6, 2, 2, 1), **SLIDING, says="spans 6 where dimension 1 has 4"),
    fault("Conv2D", (4, 4, 2), (2, 2, 2, 1), **SLIDING, says="must have rank 4"),
    fault("DepthwiseConv2dNative", IMAGE, (2, 2, 1, 1), **SLIDING, says="the same channels"),
    fault("Conv2DBackpropInput", list(IMAGE), f64[2, 2, 2, 1], f64[1, 4, 4, 1], **SLIDING, says="[1,3,3,1]"),
    fault("MaxPool", (1, 4, 4), **POOLING, says="must have rank 4"),
    fault("MaxPoolGrad", f64[IMAGE], f64[1, 3, 3, 2], f64[IMAGE], **POOLING, says="[1,3,3,2]"),
    fault("ResizeBilinear", IMAGE, [0, 2], says="positive height and width"),
    fault("ResizeNearestNeighbor", (1, 0, 4, 2), [2, 2], says="dimension 1 is 0"),
    fault("CropAndResize", IMAGE, (1, 3), [0], [2, 2], says="3 vs 4"),
    fault("FakeQuantWithMinMaxVars", (2,), (2,), (), says="min must have rank 0"),
    fault("QuantizeAndDequantizeV3", (2,), np.float32(0), np.float32(1), 0, says="num_bits must be from 1"),
    fault("BitwiseAnd", [1, 2], [1, 2, 3], says="2 vs 3"),
    fault("LeftShift", [1, 2], [1, 2, 3], says="2 vs 3"),
    fault("StatelessRandomGetKeyCounter", [1, 2, 3], says="seed must have the shape [2], but has [3]"),
    fault("StatelessRandomUniform", [2, -3], [1, 2], says="cannot be negative, but is -3 for dimension 1"),
    fault("StatelessRandomNormalV2", [2], u64[2], u64[2], 1, says="key must have the shape [1], but has [2]"),
    fault("StatelessRandomUniformV2", [2], u64[1], u64[1, 2], 1, says="counter must have rank 1"),
    fault("StatelessRandomUniformInt", [2], [1, 2], [0], 5, says="minval must have rank 0"),
    fault("StatelessMultinomial", (3,), 2, [1, 2], says="logits must have rank 2"),
    fault("StatelessMultinomial", (3, 2), -2, [1, 2], says="num_samples cannot be negative"),
    fault("ResizeBilinearGrad", (4, 4, 2), IMAGE, says="grads must have rank 4"),
    fault("ResizeNearestNeighborGrad", IMAGE, [2, 2, 2], says="a positive height and width"),
    fault("CropAndResizeGradImage", IMAGE, (1, 4), [0], [1, 4, 4], T="float32", says="must be 4 sizes"),
    fault("MirrorPadGrad", (3,), [[2, 2]], mode="REFLECT", says="2 and 2 for dimension 0, which is 3"),
    fault("MaxPoolV2", IMAGE, [1, 2, 2], ONES, padding="VALID", says="ksize must be 4 positive numbers"),
    fault("LRNGrad", IMAGE, (1, 4, 4, 3), IMAGE, says="dimension 3 differs: 3 vs 2"),
    fault("FakeQuantWithMinMaxVarsGradient", (2,), (3,), (), (), says="dimension 0 differs: 2 vs 3"),
    fault("FakeQuantWithMinMaxVarsPerChannel", (2, 3), (2,), (3,), says="the last dimension of inputs"),
    fault("QuantizeAndDequantizeV4Grad", (2,), (3,), (), (), says="dimension 0 differs: 2 vs 3"),
    fault("InTopKV2", (2, 3), [0, 1, 2], 1, says="each row of predictions: 3 vs 2"),
]


@pytest.mark.parametrize(("op", "inputs", "attrs", "says"), FAULTS)
def test_same_text_when_running_and_when_tracing(op, inputs, attrs, says):
    def fn(*tensors):
        count = LISTS.get(op)
        return raw[op](*([tensors[:count], *tensors[count:]] if count else tensors), name="culprit", **attrs)

    operands = [f"{x.dtype.name}{format_shape(x.shape)}" for x in draw(inputs)]
    ranks = [f"(rank {len(x.shape)})" for x in inputs]
    message = check_error(fn, *inputs, match=[f"{op} 'culprit': ", says, *operands, *ranks])

    def with_constants(*tensors):
        remaining = iter(tensors)
        return fn(*(next(remaining) if isinstance(x, Random) else x for x in inputs))

    specs = [tf.TensorSpec(x.shape, x.dtype) for x in inputs if isinstance(x, Random)]
    with pytest.raises(tfbridge.ShapeError) as raised:
        tfbridge.explain(tf.function(with_constants, autograph=False), *specs)
    assert str(raised.value) == message


def test_rank_of_a_fed_axis_is_checked_while_tracing():
    specs = tf.TensorSpec([3]), tf.TensorSpec([2], tf.int32)
    with pytest.raises(tfbridge.ShapeError, match="dimension must have rank 0, but has rank 1"):
        tfbridge.explain(lambda x, axis: raw.ArgMax(x, axis), *specs)


def test_unknown_elements_are_never_blamed():
    specs = tf.TensorSpec([2, 3]), tf.TensorSpec([2, 2], tf.int32)
    with pytest.raises(ValueError, match="must be at most rank 1") as raised:
        tfbridge.explain(lambda x, axes: raw.Sum(x, axes), *specs)
    assert not isinstance(raised.value, tfbridge.ShapeError)
