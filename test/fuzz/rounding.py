"""How far two correct implementations of an op may differ, as noise to put on its inputs and results."""

import enum

import ml_dtypes
import numpy as np

from tfbridge.ir.types import C128, COMPLEX, F64, FLOATS, HALVES

INEXACT = FLOATS | COMPLEX


class Rounding(enum.Enum):
    MOVES = "The result's bits are those of the inputs."
    EXACT = "There is one right result, but for the sign of a zero."
    SUM = "Terms are added in any order. Exact if every partial sum can be represented."
    PRODUCT = "Likewise, but each term is a product of one element from each operand."
    FUNCTION = "The result is within a few units in the last place."
    FORMULA = "It is that close to the result for inputs that are that close, as steps inside may cancel."


_OPS = {
    Rounding.EXACT: """Abs Cast Ceil ClipByValue Conj ConjugateTranspose Floor FloorDiv FloorMod Max
        MaxPool MaxPool3D MaxPoolV2 Maximum Min Minimum Mod Neg Relu Relu6 Relu6Grad ReluGrad Rint Round
        Sign TopKV2 TruncateDiv TruncateMod Unique UniqueV2 UniqueWithCounts UniqueWithCountsV2
        SegmentMax SegmentMaxV2 SegmentMin SegmentMinV2 UnsortedSegmentMax UnsortedSegmentMin
        ApproxTopK MaxPoolWithArgmax NthElement TensorScatterMax TensorScatterMin""",
    Rounding.SUM: """Dilation2D TensorScatterSub
        Add AddN AddV2 BiasAdd BiasAddGrad Cumsum MaxPoolGrad ScatterNd Sub Sum
        MaxPoolGradV2 MirrorPadGrad ResizeNearestNeighborGrad TensorScatterAdd UnsortedSegmentSum
        Bincount DenseBincount RaggedFillEmptyRowsGrad SegmentSum SegmentSumV2 SparseFillEmptyRowsGrad""",
    Rounding.PRODUCT: """Conv
        BatchMatMul BatchMatMulV2 BatchMatMulV3 Conv2D Conv2DBackpropFilter
        Conv2DBackpropInput Conv3D Conv3DBackpropFilterV2 Conv3DBackpropInputV2 DepthwiseConv2dNative
        DepthwiseConv2dNativeBackpropFilter DepthwiseConv2dNativeBackpropInput Einsum MatMul Mul MulNoNan""",
    Rounding.FUNCTION: """Angle BesselI0e BesselI1e Inv InvGrad NextAfter StatelessRandomGammaV3
        Acos Acosh Asin Asinh Atan Atan2 Atanh BesselJ0 ComplexAbs Cos Cosh Div
        DivNoNan Elu Erf Erfc Exp Expm1 L2Loss LeakyRelu LeakyReluGrad Log Log1p Pow RealDiv Reciprocal
        ReciprocalGrad Rsqrt RsqrtGrad Selu Sigmoid Sin Sinh Softplus SoftplusGrad Softsign SoftsignGrad
        Sqrt SqrtGrad Square SquaredDifference Tan Tanh Xdivy Xlog1py Xlogy
        StatelessRandomNormal StatelessRandomNormalV2 StatelessTruncatedNormal StatelessTruncatedNormalV2""",
    Rounding.FORMULA: """AdjustContrastv2 AdjustHue AdjustSaturation Cholesky Cross CumulativeLogsumexp
        Digamma Erfinv FFT FFT2D FFT3D HSVToRGB IFFT IFFT2D IFFT3D IRFFT IRFFT2D IRFFT3D
        ImageProjectiveTransformV3
        Lgamma LogMatrixDeterminant Lu MatrixDeterminant MatrixInverse MatrixSolve MatrixTriangularSolve Ndtri
        Qr RFFT RFFT2D RFFT3D RGBToHSV ResizeArea ResizeBicubic ScaleAndTranslate SelfAdjointEigV2 Svd
        NonMaxSuppressionV5 RaggedRange SegmentMean SegmentProd SegmentProdV2
        SparseSegmentMean SparseSegmentMeanGrad SparseSegmentMeanGradV2 SparseSegmentMeanWithNumSegments
        SparseSegmentSqrtN SparseSegmentSqrtNGrad SparseSegmentSqrtNGradV2 SparseSegmentSqrtNWithNumSegments
        SparseSegmentSum SparseSegmentSumGrad SparseSegmentSumGradV2 SparseSegmentSumWithNumSegments
        SparseTensorDenseMatMul UnsortedSegmentProd
        AvgPool AvgPool3D AvgPool3DGrad AvgPoolGrad CropAndResize Cumprod EluGrad
        FakeQuantWithMinMaxArgs FakeQuantWithMinMaxVars FusedBatchNorm FusedBatchNormGrad
        FusedBatchNormGradV2 FusedBatchNormGradV3 FusedBatchNormV2 FusedBatchNormV3 LRN LogSoftmax Mean
        Prod QuantizeAndDequantizeV2 QuantizeAndDequantizeV3 Range ResizeBilinear SeluGrad SigmoidGrad
        Softmax SoftmaxCrossEntropyWithLogits SparseSoftmaxCrossEntropyWithLogits TanhGrad
        CropAndResizeGradImage FakeQuantWithMinMaxArgsGradient FakeQuantWithMinMaxVarsGradient
        FakeQuantWithMinMaxVarsPerChannel FakeQuantWithMinMaxVarsPerChannelGradient LRNGrad MaxPool3DGrad
        Dequantize QuantizeAndDequantizeV4 QuantizeAndDequantizeV4Grad ResizeBilinearGrad""",
}
_ROUNDING = {op: rounding for rounding, ops in _OPS.items() for op in ops.split()}

_UNDERFLOWS = {"Erfc", "Exp", "Pow", "Sigmoid", "Softmax", "Softplus", "SoftplusGrad"}
"""A zero from these may be a tiny number elsewhere: TensorFlow's CPU flushes subnormal numbers."""

_NEAR_ONE = {
    "CumulativeLogsumexp",
    "Digamma",
    "Elu",
    "Erfinv",
    "Lgamma",
    "LogSoftmax",
    "Selu",
    "SoftmaxCrossEntropyWithLogits",
    "SparseSoftmaxCrossEntropyWithLogits",
}
"""In these TensorFlow rounds a sum or a power near 1, so their error does not shrink with the result."""


def rounding_of(op):
    """An op that is not listed is held to the strictest rule."""
    return _ROUNDING.get(op, Rounding.MOVES)


def wide(x):
    return x.astype(C128 if x.dtype in COMPLEX else F64)


def finite_magnitudes(x):
    x = wide(x)
    return np.where(np.isfinite(x), np.abs(x.real) + np.abs(x.imag), 0)


def grain(x):
    """The largest power of two, up to 1, that divides every finite element."""
    x = wide(x)
    x = x[np.isfinite(x)]
    for bits in range(13):
        if not (x != np.round(x)).any():
            return 2.0**-bits
        x = x * 2
    return 0.0


def _noise(rng, count, shape):
    """Numbers from 0.5 to 1 in size. Each draw comes with its opposite, so both sides of a step are tried."""
    half = rng.uniform(-0.5, 0.5, (count // 2, *shape))
    half += np.copysign(0.5, half)
    return np.concatenate([half, -half])


def shaken(rng, copies, dtype, ulps, op=None):
    """The stacked copies of a tensor as `dtype`, each element moved by up to `ulps` relative roundings."""
    info, values = ml_dtypes.finfo(dtype), wide(copies)
    size = np.where(np.isfinite(values), np.abs(values), 0)
    reach = size * float(info.eps) * (0.7 if dtype in HALVES else ulps)
    if op in _NEAR_ONE:
        reach = reach + 2 * float(min(info.eps, np.finfo(np.float32).eps))
    if op in _UNDERFLOWS:
        reach = reach + 2 * float(info.smallest_subnormal if dtype == np.float16 else info.tiny)
    noise = _noise(rng, len(copies), copies.shape[1:])
    if dtype in COMPLEX:
        noise = noise + 1j * _noise(rng, len(copies), copies.shape[1:])
    return np.where(reach > 0, values + reach * noise, values).astype(dtype)


def with_either_zero(rng, copies):
    zeros = np.copysign(0, _noise(rng, len(copies), copies.shape[1:])).astype(copies.dtype)
    if copies.dtype not in COMPLEX:
        return np.where(copies == 0, zeros, copies)
    result = copies.copy()
    result.real, result.imag = with_either_zero(rng, copies.real), with_either_zero(rng, copies.imag)
    return result
