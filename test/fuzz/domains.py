"""The inputs on which an op is not compared: those without one right answer, and TensorFlow's own slips."""

import numpy as np
from tensorflow.python.util._pywrap_util_port import IsMklEnabled

from test.fuzz.program import flat
from test.fuzz.rounding import INEXACT, Rounding, rounding_of, wide
from tfbridge.ir.types import BF16, COMPLEX, F32, F64, FLOATS, INTEGERS, SIGNED

USES_ONEDNN = IsMklEnabled()

_MOST_IN_ONE_THREAD = 80
_DIVISIONS = {"Div", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod"}
_COMPARISONS = {"Equal", "Greater", "GreaterEqual", "Less", "LessEqual", "NotEqual"}
_SPREAD_NAN = set(
    """AdjustHue AdjustSaturation Cholesky CumulativeLogsumexp HSVToRGB LogMatrixDeterminant Lu
    MatrixDeterminant MatrixInverse MatrixSolve MatrixTriangularSolve Qr RGBToHSV ResizeBicubic
    ScaleAndTranslate SelfAdjointEigV2""".split()  # noqa: SIM905
)
_ONEDNN_LOSES_NAN = ("Elu", "FusedBatchNorm", "LeakyRelu", "MaxPool", "Relu", "Softmax", "Tanh")


def _is_finite(*arrays):
    return all(x.dtype not in INEXACT or np.isfinite(x).all() for x in arrays)


def _fits(x, dtype):
    x, limits = wide(x).real, np.iinfo(dtype)
    return bool(((x >= limits.min) & (x < limits.max)).all())


def _multiplies_padding(op, arrays, attrs):
    """The operands of a convolution that its kernel may multiply by zeros which stand for no element."""
    if "BackpropInput" in op:
        return arrays[1:]
    if "BackpropFilter" in op:
        return arrays if max(attrs["strides"]) > 1 or "3D" in op else arrays[2:]
    return arrays[1:] if attrs["padding"] != "VALID" else []


def _starts_inside(shape, attrs):
    """Whether a SAME pool's windows leave two or more elements over at the end of an axis."""
    axes = zip(shape, attrs["ksize"], attrs["strides"])
    return attrs["padding"] == "SAME" and any((size - 1) % step + 1 - taps > 1 for size, taps, step in axes)


def _is_misshapen(gradient, sizes, window, attrs):
    """Whether a gradient's pixels are not those of the forward result, for a channels-last image."""
    reach = window if attrs["padding"] == "VALID" else [1] * len(window)
    axes = zip(sizes.tolist()[:-1], reach, attrs["strides"])
    return gradient.shape[:-1] != tuple((size - taps) // step + 1 for size, taps, step in axes)


def _overhangs(sizes, filters, attrs):
    pairs = zip(sizes.ravel()[1:-1], filters.shape)
    return attrs["padding"] == "VALID" and any(size < taps for size, taps in pairs)


def _is_definite(x):
    return _is_finite(x) and (np.linalg.eigvalsh(wide(x)) > 1e-3).all()


def _nearly_tie(x, y):
    try:
        return (np.isclose(wide(x), wide(np.asarray(y)), 3e-7, 1e-6) & (x != y)).any()
    except ValueError:  # A faulty operand, which does not broadcast.
        return False


def _why_undefined(op, arrays, attrs):
    x = arrays[0]
    if op == "Cast" and x.dtype in INEXACT and attrs["DstT"] in INTEGERS and not _fits(x, attrs["DstT"]):
        return "C++ leaves a cast to an integer undefined out of range"
    if (
        op in _DIVISIONS
        and x.dtype in SIGNED
        and (x == np.iinfo(x.dtype).min).any()
        and (arrays[1] == -1).any()
    ):
        return "the quotient overflows, which traps"
    if (
        op in ("ApproxTopK", "Bitcast", "NthElement", "TopKV2", "Unique")
        and x.dtype in INEXACT
        and np.isnan(x).any()
    ):
        return "the bits and the rank of a NaN are unspecified"
    if x.dtype in COMPLEX and rounding_of(op) is not Rounding.MOVES and not _is_finite(*arrays):
        return "complex arithmetic on infinity differs between Eigen's scalar and vector code"
    if "Conv" in op and not _is_finite(*_multiplies_padding(op, arrays, attrs)):
        return "a kernel may skip the padding or multiply by it"
    if op.startswith("FusedBatchNormGrad") and not _is_finite(*(each for each in arrays if each.ndim == 1)):
        return "with an infinite scale or mean, it matters whether the formula is multiplied out"
    if op == "QuantizeV2" and np.isnan(x).any():
        return "no integer stands for NaN"
    if op.startswith("QuantizeAndDequantize") and not attrs.get("range_given", True) and np.isnan(x).any():
        return "the range depends on where a NaN lies"
    if op in _COMPARISONS and x.dtype in FLOATS and _nearly_tie(*arrays):
        return "one rounding decides a comparison"
    if op in _DIVISIONS | {"RealDiv"} and x.dtype in FLOATS and (x == 0).any() and _nearly_tie(arrays[1], 0):
        return "one rounding decides whether zero is divided by zero"
    if op == "StatelessMultinomial" and x.size * max(arrays[1].max(initial=0), 1) > _MOST_IN_ONE_THREAD:
        return "the samples depend on how TensorFlow deals the rows to its threads"
    if (op in _SPREAD_NAN or "FFT" in op) and not _is_finite(*arrays):
        return "how far NaN spreads depends on the algorithm"
    if op in ("Lu", "Qr") and x.dtype in COMPLEX:
        return "pivots and reflections may be chosen otherwise"
    if op == "MatrixTriangularSolve" and x.ndim > 1 and not np.diagonal(x, 0, -2, -1).all():
        return "the matrix is singular, and where NaN lies depends on the algorithm"
    if op == "Qr" and (np.signbit(x) & (x == 0)).any():
        return "the sign of a zero may choose the reflection"
    if op == "NextAfter" and (x == 0).any():
        return "the result is subnormal"
    if op == "Range" and not _is_finite(*arrays):
        return "the length is undefined"
    return None


def _why_tensorflow_slips(op, arrays, attrs):
    x = arrays[0]
    if op in ("Erf", "Erfc") and x.dtype == F64 and np.isinf(x).any():
        return "Eigen's float64 erf of infinity is NaN"
    if op in ("MaxPool3D", "MaxPool3DGrad", "AvgPool3D") and not _is_finite(x):
        return "Eigen's 3D pools keep or drop NaN and infinity by their place in the window"
    if "RFFT" in op and not x.size:
        return "the kernel leaves its result unwritten"
    if op == "Cholesky" and x.ndim > 1 and x.shape[-1] == x.shape[-2] and not _is_definite(x):
        return "the kernel leaves a failed factor partly unwritten"
    if op.startswith("LRN") and not _is_finite(*arrays):
        return "a band matrix spreads NaN to channels outside the window"
    if "Pool3D" in op and _starts_inside(x.tolist() if "Grad" in op and x.ndim == 1 else x.shape, attrs):
        return "Eigen pads by a negative amount, against the documented rule"
    if op in ("Conv3D", "Conv") and arrays[1].ndim == 5 and x.ndim >= 4:
        image, window = (1, *x.shape[-4:]), arrays[1].shape[:3]
        if _starts_inside(image, attrs | {"ksize": [1, *window, 1]}):
            return "Eigen pads by a negative amount, against the documented rule"
        if USES_ONEDNN and x.dtype == BF16 and image[-1] == 1 and image[1] < window[0]:
            return "oneDNN's result for one channel, in an image shallower than the window, is arbitrary"
    if op == "ReverseSequence" and x.ndim > 5:
        return "the kernel stops at rank 5"
    if (
        op.startswith("Conv3D")
        and max(attrs.get("dilations", [1])) > 1
        and not (USES_ONEDNN and arrays[-1].dtype == F32)
    ):
        return "only oneDNN's kernel takes dilations"
    if op in ("BroadcastArgs", "BroadcastGradientArgs") and any((sizes < 0).any() for sizes in arrays):
        return "the kernel takes negative sizes"
    if op in ("MaxPoolV2", "MaxPoolGradV2") and any(x.size == 4 and x.ndim > 1 for x in arrays[-2:]):
        return "the kernel takes a window of any rank, against the op's shape function"
    if op == "Einsum" and len(arrays) > 1 and not x.size and arrays[1].size:
        return "the kernel takes a label's size of 0 for one that is not yet known"
    if (
        op.startswith("FusedBatchNormGrad")
        and attrs["data_format"].startswith("NC")
        and (x.ndim == 5 or not (USES_ONEDNN or attrs["is_training"]))
    ):
        return "whether the kernel takes this layout depends on oneDNN and on is_training"
    if USES_ONEDNN and "BatchNorm" in op and x.ndim == 5 and "D" not in attrs.get("data_format", "NHWC"):
        return "oneDNN refuses a rank of 5 in a 2-D layout, which TensorFlow's own kernel takes"
    if (
        op in ("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
        and attrs.get("axis", -1) != -1
        and attrs["range_given"]
    ):
        return "the kernel refuses all but a few such ranges, so the op is left to TensorFlow"
    if op.startswith("FusedBatchNorm") and x.ndim == 5 and not x.size:
        return "the result has rank 4, against the op's shape function"
    if op == "Conv" and attrs.get("batch_dims", 1) != 1 and not x.size:
        return "an empty result has one batch axis, against the op's shape function"
    if op.startswith("DepthwiseConv2dNativeBackprop") and max(attrs.get("dilations", [1])) > 1:
        return "the kernel ignores the dilations"
    if "Conv" in op and "Backprop" in op and 0 in arrays[-1].shape[1:-1]:
        return "the kernel crashes on an image without pixels"
    if (
        USES_ONEDNN
        and ("Conv" in op or "Pool" in op or "Norm" in op)
        and not all(each.size for each in arrays)
    ):
        return "oneDNN's result for an empty operand breaks the op's shape function"
    if USES_ONEDNN and "Conv" in op and arrays[-1].dtype == BF16 and not _is_finite(*arrays):
        return "oneDNN reads bfloat16 channels in pairs, and multiplies a neighbour by zero"
    if op in ("AvgPoolGrad", "AvgPool3DGrad") and x.shape == (arrays[1].ndim,):
        if x[-1] != arrays[1].shape[-1] or _is_misshapen(arrays[1], x, attrs["ksize"], attrs):
            return "the kernel does not check the gradient's shape"
    elif op == "Conv3DBackpropInputV2" and USES_ONEDNN and _overhangs(x, arrays[1], attrs):
        return "oneDNN does not check the gradient's shape for a filter larger than the image"
    if USES_ONEDNN and op.startswith(_ONEDNN_LOSES_NAN) and not _is_finite(*arrays):
        return "oneDNN puts NaN elsewhere than TensorFlow's own kernel"
    return None


def _crashes(op, arrays):
    """Whether these operands are so faulty that the kernel ends the process."""
    if op in ("MaxPoolV2", "MaxPoolGradV2"):
        return any(sizes.shape == (4,) and sizes.min() < 1 for sizes in arrays[-2:])
    if op == "CropAndResizeGradImage":
        return not arrays[1].size and (arrays[1].ndim, arrays[2].ndim) != (2, 1)
    if op == "StatelessRandomGammaV3":
        return not (arrays[-1] > 0).all()  # It would try for ever.
    if "RFFT" in op:
        return (arrays[1] == 0).any()
    return op == "LRNGrad" and arrays[2].ndim < 4


def why_not_compared(op, inputs, attrs):
    """Why the op must not be compared on these inputs, or None."""
    if op == "TensorListGather" and 0 in inputs[2]:
        return "the kernel does not check the indices of empty elements"
    arrays = [x for x in flat(inputs) if isinstance(x, np.ndarray)]
    if _crashes(op, arrays):
        return "the kernel does not check this fault, and crashes"
    return (_why_undefined(op, arrays, attrs) or _why_tensorflow_slips(op, arrays, attrs)) if arrays else None
