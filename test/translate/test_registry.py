"""Which ops and dtypes are taken, and that the rest is left to TensorFlow before anything runs."""

import numpy as np
import pytest

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import Random, assert_close, draw, f32, i32
from test.support.oracle import tf
from test.translate.helpers import allowed_dtypes, as_dtypes, dtypes_of, raw
from tfbridge.ir.types import F16, U16
from tfbridge.translate import REGISTRY

PROMISED = {
    "products": "BatchMatMul BatchMatMulV2 BatchMatMulV3 Einsum MatMul",
    "functions": """Abs Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Erf Erfc Exp Expm1 Floor IsFinite IsInf
        IsNan Log Log1p Neg Reciprocal Rint Round Rsqrt RsqrtGrad Sigmoid SigmoidGrad Sign Sin Sinh Sqrt
        SqrtGrad Square Tan Tanh TanhGrad""",
    "activations": """Elu EluGrad LeakyRelu LeakyReluGrad Relu Relu6 Relu6Grad ReluGrad Selu Softplus
        SoftplusGrad Softsign""",
    "arithmetic": """Add AddN AddV2 Atan2 Div DivNoNan FloorDiv FloorMod Maximum Minimum Mod Mul MulNoNan Pow
        RealDiv SquaredDifference Sub TruncateDiv Xdivy Xlogy""",
    "logic": """ClipByValue Equal Greater GreaterEqual Less LessEqual LogicalAnd LogicalNot LogicalOr NotEqual
        Select SelectV2""",
    "casts": "Bitcast Cast Complex ComplexAbs Conj Imag Real",
    "reductions": """All Any ArgMax ArgMin Cumprod Cumsum L2Loss LogSoftmax Max Mean Min Prod Softmax
        SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits Sum""",
    "shapes": """BroadcastGradientArgs DataFormatVecPermute EnsureShape Fill Identity IdentityN OnesLike
        PreventGradient Range Rank Shape ShapeN Size Snapshot StopGradient ZerosLike""",
    "views": """BatchToSpaceND BroadcastTo ConcatV2 ConjugateTranspose DepthToSpace ExpandDims MirrorPad Pack
        Pad PadV2 Reshape ReverseV2 Roll Slice SpaceToBatchND SpaceToDepth Split SplitV Squeeze StridedSlice
        StridedSliceGrad Tile Transpose Unpack""",
    "indexing": """DynamicStitch Gather GatherNd GatherV2 InvertPermutation MatrixBandPart MatrixDiagPartV3
        MatrixDiagV3 OneHot ScatterNd TensorScatterAdd TensorScatterUpdate TopKV2 UnsortedSegmentSum""",
    "windows": """AvgPool AvgPool3D AvgPoolGrad Conv2D Conv2DBackpropFilter Conv2DBackpropInput Conv3D
        Conv3DBackpropInputV2 DepthwiseConv2dNative MaxPool MaxPool3D MaxPoolGrad""",
    "channels": """BiasAdd BiasAddGrad FusedBatchNorm FusedBatchNormGrad FusedBatchNormGradV3 FusedBatchNormV2
        FusedBatchNormV3 LRN""",
    "images": "CropAndResize ResizeBilinear ResizeNearestNeighbor",
    "quantization": """FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars QuantizeAndDequantizeV2
        QuantizeAndDequantizeV3""",
    "random": """Multinomial RandomStandardNormal RandomUniform RandomUniformInt StatelessMultinomial
        StatelessRandomGetAlg StatelessRandomGetKeyCounter StatelessRandomNormal StatelessRandomNormalV2
        StatelessRandomUniform StatelessRandomUniformFullIntV2 StatelessRandomUniformInt
        StatelessRandomUniformIntV2 StatelessRandomUniformV2 StatelessTruncatedNormalV2 TruncatedNormal""",
    "bits": "BitwiseAnd BitwiseOr BitwiseXor Invert LeftShift PopulationCount RightShift",
    "gradients": """CheckNumerics CropAndResizeGradImage FakeQuantWithMinMaxArgsGradient
        FakeQuantWithMinMaxVarsGradient FakeQuantWithMinMaxVarsPerChannel
        FakeQuantWithMinMaxVarsPerChannelGradient InTopKV2 LRNGrad MaxPool3DGrad MaxPoolGradV2 MaxPoolV2
        MirrorPadGrad QuantizeAndDequantizeV4 QuantizeAndDequantizeV4Grad ResizeBilinearGrad
        ResizeNearestNeighborGrad""",
}
OPS = " ".join(PROMISED.values()).split()


def test_every_promised_op_is_registered():
    assert len(set(OPS)) == len(OPS) == 229
    assert set(OPS) - tfbridge.supported_ops() == set()


def kernel_dtypes(op):
    """What TensorFlow's CPU has kernels for, or None if the op has no one main dtype."""
    from tensorflow.python.framework import kernels, op_def_registry

    if op.startswith("Segment") and op.endswith("V2"):  # Only XLA has these, in the types of the older ops.
        op = op.removesuffix("V2")
    name = REGISTRY[op].dtype_attr
    if (name, "type") not in [(attr.name, attr.type) for attr in op_def_registry.get(op).attr]:
        return None
    found = set()
    for kernel in kernels.get_registered_kernels_for_op(op).kernel:
        if kernel.device_type == "CPU" and not kernel.label:
            limits = [as_dtypes(c.allowed_values.list.type) for c in kernel.constraint if c.name == name]
            found |= allowed_dtypes(op).intersection(*limits)
    return found


def test_dtypes_are_those_of_tensorflows_cpu():
    # The kernels of Tile and Where are registered for these, and refuse them when they run.
    left_out = {"Tile": {U16}, "Where": {F16}}
    differences = {}
    for op in REGISTRY:
        if (theirs := kernel_dtypes(op)) is not None:
            ours = set(dtypes_of(op))
            if differing := (ours - theirs) | (theirs - ours - left_out.get(op, set())):
                differences[op] = differing
    assert differences == {}


IMAGE = f32[2, 4, 4, 4]
ONES = [1, 1, 1, 1]

TENSORFLOW_RUNS = {
    "truncating_complex_cast": (
        "Cast",
        lambda x: raw.Cast(x, DstT="complex64", Truncate=True),
        [Random("complex128")[3]],
        "Truncate",
    ),
    "pool_over_channels": (
        "MaxPool",
        lambda x: raw.MaxPool(x, [1, 1, 1, 2], [1, 1, 1, 2], "VALID"),
        [Random("float64")[1, 2, 2, 4]],
        "channels",
    ),
    "labels_beyond_ascii": ("Einsum", lambda x: raw.Einsum([x], "é->"), [f32[2, 3]], "ASCII"),
    "strings": (
        "Transpose",
        lambda x: tf.strings.length(tf.transpose(tf.as_string(x))),
        [i32[2, 3]],
        "string",
    ),
}
NOBODY_RUNS = {
    "uint16_tile": ("Tile", lambda x: raw.Tile(x, [2]), [Random("uint16")[3]], "uint16"),
    "mixed_product": (
        "BatchMatMulV3",
        lambda x, y: raw.BatchMatMulV3(x, y, "float32"),
        [f32[2, 2], i32[2, 2]],
        "no kernel",
    ),
    "stride_over_the_batch": (
        "Conv2D",
        lambda x, w: raw.Conv2D(x, w, [2, 1, 1, 1], "VALID"),
        [IMAGE, f32[1, 1, 4, 2]],
        "batch",
    ),
    "padding_beyond_the_window": (
        "MaxPool",
        lambda x: raw.MaxPool(x, ONES, ONES, "EXPLICIT", [0, 0, 1, 1, 1, 1, 0, 0]),
        [IMAGE],
        "smaller than",
    ),
    "channels_first_blocks": ("SpaceToDepth", lambda x: raw.SpaceToDepth(x, 2, "NCHW"), [IMAGE], "NCHW"),
    "two_alignments": (
        "ResizeBilinear",
        lambda x: raw.ResizeBilinear(x, [2, 2], True, True),
        [IMAGE],
        "exclude",
    ),
    "negative_radius": ("LRN", lambda x: raw.LRN(x, -1), [IMAGE], "negative"),
    "one_bit": (
        "FakeQuantWithMinMaxArgs",
        lambda x: raw.FakeQuantWithMinMaxArgs(x, num_bits=1),
        [IMAGE],
        "num_bits",
    ),
    "range_for_each_slice": (
        "QuantizeAndDequantizeV2",
        lambda *x: raw.QuantizeAndDequantizeV2(*x, range_given=True, axis=1),
        [IMAGE, f32[4], f32[4]],
        "V3",
    ),
    "unknown_policy": ("GatherNd", lambda x: raw.GatherNd(x, [[0]], "WRAP"), [IMAGE], "WRAP"),
    "formats_of_other_letters": (
        "DataFormatVecPermute",
        lambda x: raw.DataFormatVecPermute(x, "NHWC", "NHWX"),
        [i32[4]],
        "letters",
    ),
}


@pytest.mark.parametrize("case", TENSORFLOW_RUNS | NOBODY_RUNS)
def test_refused_at_marking_with_a_reason(case, tmp_path):
    op, fn, inputs, text = (TENSORFLOW_RUNS | NOBODY_RUNS)[case]
    fn, specs = tf.function(fn, autograph=False), [tf.TensorSpec(x.shape, np.dtype(x.dtype)) for x in inputs]
    (reason,) = (each.reason for each in tfbridge.explain(fn, *specs).fallbacks if each.op == op)
    assert text in reason
    with pytest.raises(RuntimeError, match=op):
        tfbridge.export(fn, tmp_path / "refused", specs)


@pytest.mark.parametrize("case", TENSORFLOW_RUNS)
def test_tensorflow_runs_what_is_refused(case):
    _, fn, inputs, _ = TENSORFLOW_RUNS[case]
    tensors = [tf.constant(x) for x in draw(inputs)]
    with counted(cluster_runs=1):
        result = tfbridge.function(tf.function(lambda *x: fn(*x) * 3, autograph=False), **ON_CPU)(*tensors)
    assert_close(result, fn(*tensors) * 3)
