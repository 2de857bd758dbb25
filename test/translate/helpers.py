"""Short ways to call TensorFlow's raw ops, and to check one in every dtype that it has."""

import inspect

import numpy as np

from test.support.numbers import Random
from test.support.oracle import check, tf
from tfbridge.ir.types import DTYPE_BY_NAME, DTYPES, FLOATS, HALVES, INTEGERS
from tfbridge.translate import REGISTRY

NAN, INF = np.nan, np.inf
words = str.split


class _RawOps:
    """`raw.Pad(x, paddings)` is `tf.raw_ops.Pad` with its inputs by position. So is `raw["Pad"]`."""

    def __getattr__(self, name):
        op = getattr(tf.raw_ops, name)
        names = list(inspect.signature(op).parameters)
        return lambda *inputs, **attrs: op(**dict(zip(names, inputs)), **attrs)

    __getitem__ = __getattr__


raw = _RawOps()


def dtypes_of(op):
    """Those that the bridge takes and the op's definition allows. test_registry.py checks that none lacks."""
    return sorted(allowed_dtypes(op) & REGISTRY[op].dtypes, key=lambda dtype: dtype.name)


def allowed_dtypes(op):
    from tensorflow.python.framework import op_def_registry

    (attr,) = (attr for attr in op_def_registry.get(op).attr if attr.name == REGISTRY[op].dtype_attr)
    return as_dtypes(attr.allowed_values.list.type) or set(DTYPES)


def as_dtypes(enums):
    """qint8 and its kin count as plain integers only for the ops that take nothing else."""
    names = [tf.as_dtype(enum).name for enum in enums]
    if all(name.startswith("q") for name in names):
        names = [name.removeprefix("q") for name in names]
    return {DTYPE_BY_NAME[name] for name in names if name in DTYPE_BY_NAME} & DTYPES


def floats_of(op):
    return [dtype for dtype in dtypes_of(op) if dtype in FLOATS]


def integers_of(op):
    return [dtype for dtype in dtypes_of(op) if dtype in INTEGERS]


def check_dtypes(dtypes, fn, *operands, reference=None, **settings):
    """One check that holds `fn` once for each dtype.

    Args:
      dtypes: A list, or the name of the op whose dtypes to take.
      fn: As for `check`.
      operands: A tuple is the shape of random numbers, a list holds values, and a function gets the dtype.
        Anything else is an input as it stands.
      reference: As for `check`.
      settings: As for `check`.
    """
    dtypes = dtypes_of(dtypes) if isinstance(dtypes, str) else dtypes

    def repeated(one):
        count = len(operands)
        return lambda *inputs: [one(*inputs[i : i + count]) for i in range(0, len(inputs), count)]

    inputs = [_operand(operand, np.dtype(dtype)) for dtype in dtypes for operand in operands]
    return check(repeated(fn), *inputs, reference=repeated(reference or fn), **settings)


def _operand(operand, dtype):
    if isinstance(operand, tuple):
        return Random(dtype, operand)
    if isinstance(operand, list):
        return np.array(operand).astype(dtype)
    return operand(dtype) if callable(operand) else operand


def extremes(dtype):
    """The integers at which arithmetic wraps, and a few ordinary ones."""
    limits = np.iinfo(dtype)
    negatives = [limits.min, limits.min + 1, -7, -1] if limits.min else []
    return np.array([*negatives, 0, 1, 2, 7, limits.max // 2 + 1, limits.max - 1, limits.max], dtype)


def rounded_once(fn):
    """`fn` computed in float32 for half types. TensorFlow's CPU rounds after each step, which is worse."""

    def reference(*inputs):
        halves = [x.dtype for x in inputs if np.dtype(x.dtype.as_numpy_dtype) in HALVES]
        results = fn(*(tf.cast(x, tf.float32) if x.dtype in halves else x for x in inputs))
        return tf.nest.map_structure(
            lambda y: tf.cast(y, halves[0]) if halves and y.dtype == tf.float32 else y, results
        )

    return reference


def in_float64(fn):
    """`fn` by TensorFlow's float64 kernels, which oneDNN leaves alone. Its inputs must all have one dtype."""

    def reference(*inputs):
        results = fn(*(tf.cast(x, tf.float64) for x in inputs))
        return tf.nest.map_structure(
            lambda y: tf.cast(y, inputs[0].dtype) if y.dtype == tf.float64 else y, results
        )

    return reference


def channels_first(x):
    return tf.transpose(x, [0, x.shape.rank - 1, *range(1, x.shape.rank - 1)])


def channels_last(x):
    return tf.transpose(x, [0, *range(2, x.shape.rank), 1])
