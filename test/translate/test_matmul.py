import itertools

import numpy as np
import pytest

import tfbridge
from test.support.numbers import TF32_TOLERANCE, Random, assert_close, c64, draw, f32
from test.support.oracle import check, tf

raw = tf.raw_ops

FLAGS = list(itertools.product([False, True], repeat=2))
DTYPES = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128", "int16", "int32", "int64"]


def product(op, x, y, adj_x=False, adj_y=False):
    if op == "MatMul":
        return raw.MatMul(a=x, b=y, transpose_a=adj_x, transpose_b=adj_y)
    result_type = {"Tout": x.dtype} if op == "BatchMatMulV3" else {}
    return getattr(raw, op)(x=x, y=y, adj_x=adj_x, adj_y=adj_y, **result_type)


def check_every_flag(op, x, y, **settings):
    """Each operand is given twice, once for each value of its flag, so that no two products are the same."""

    def adjoint(spec):
        return spec[(*spec.shape[:-2], spec.shape[-1], spec.shape[-2])]

    def products(*operands):
        return [product(op, operands[adj_x], operands[2 + adj_y], adj_x, adj_y) for adj_x, adj_y in FLAGS]

    check(products, x, adjoint(x), y, adjoint(y), **settings)


@pytest.mark.parametrize("dtype", [dtype for dtype in DTYPES if dtype != "int16"])
def test_matmul_with_every_flag(dtype):
    check_every_flag("MatMul", Random(dtype)[5, 7], Random(dtype)[7, 3])


@pytest.mark.parametrize("dtype", DTYPES)
def test_broadcast_batches_with_every_flag(dtype):
    check_every_flag("BatchMatMulV2", Random(dtype)[2, 1, 5, 7], Random(dtype)[3, 7, 4])


@pytest.mark.parametrize("op", ["BatchMatMul", "BatchMatMulV3"])
@pytest.mark.parametrize("spec", [f32, c64], ids=["float32", "complex64"])
def test_other_versions_with_every_flag(op, spec):
    check_every_flag(op, spec[2, 3, 4, 5], spec[2, 3, 5, 6])


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((4, 5), (5, 3)),
        ((4, 5), (2, 3, 5, 6)),
        ((2, 3, 4, 5), (5, 6)),
        ((1, 1, 4, 5), (1, 5, 6)),
        ((2, 1, 3, 1, 2, 3), (2, 1, 2, 3, 2)),
        ((2, 1, 2, 1, 2, 1, 2, 3), (2, 1, 2, 1, 2, 2, 3, 2)),
        ((3, 1, 9), (3, 9, 1)),
        ((3, 6, 1), (3, 1, 7)),
        ((3, 1, 1), (1, 1)),
        ((2, 33, 17), (2, 17, 1)),
        ((2, 4, 4), (2, 4, 4)),
        ((2, 67, 131), (2, 131, 37)),
        ((1, 3, 2100), (1, 2100, 2)),
    ],
    ids=str,
)
def test_shapes(x, y):
    check_every_flag("BatchMatMulV2", f32[x], f32[y])


@pytest.mark.parametrize(
    ("x", "y"),
    [
        ((0, 4, 5), (0, 5, 3)),
        ((1, 4, 5), (0, 5, 3)),
        ((2, 0, 5), (2, 5, 3)),
        ((2, 4, 5), (5, 0)),
        ((2, 4, 0), (2, 0, 3)),
        ((0, 0), (0, 0)),
    ],
    ids=str,
)
def test_empty_dimensions(x, y):
    check_every_flag("BatchMatMulV2", f32[x], f32[y])


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32"])
def test_sizes_that_fill_tensor_core_tiles(dtype):
    check_every_flag("BatchMatMulV2", Random(dtype)[2, 64, 32], Random(dtype)[2, 32, 128], kernels=4)


@pytest.mark.parametrize(
    ("x", "y", "result"),
    [
        ("int8", "int8", "int32"),
        ("uint8", "int8", "int32"),
        ("int8", "uint8", "int32"),
        ("uint8", "uint8", "int32"),
        ("bfloat16", "int8", "bfloat16"),
        ("uint8", "bfloat16", "bfloat16"),
    ],
)
def test_v3_widens_its_operands(x, y, result):
    def operand(dtype, shape):
        return Random(dtype)[shape] if dtype == "bfloat16" else np.full(shape, 100, dtype) + 1

    left, right = operand(x, (2, 3, 40)), operand(y, (5, 40))
    check(lambda x, y: raw.BatchMatMulV3(x=x, y=y, Tout=result, adj_y=True), left, right)


@pytest.mark.parametrize("dtype", ["int16", "int32", "int64"])
def test_integers_are_exact_and_wrap(dtype):
    limits = np.iinfo(dtype)
    x, y = np.random.default_rng(0).integers(limits.min, limits.max, (2, 2, 6, 6), dtype)
    check(lambda x, y: raw.BatchMatMulV2(x=x, y=y), x, y)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_halves_accumulate_in_float32(dtype):
    ones = np.ones((2, 4096), dtype)
    result = check(lambda x: tf.matmul(x, x, transpose_b=True), ones)
    assert_close(result, np.full((2, 2), 4096, dtype), tolerance=0)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_nan_and_infinity_stay_in_their_rows_and_columns(dtype):
    x, y = draw([Random(dtype)[2, 5, 6], Random(dtype)[2, 6, 7]])
    x[0, 1, 2], x[1, 3, 0], y[0, 4, 5], y[1, 0, 2] = np.nan, np.inf, -np.inf, 0
    check(tf.matmul, x, y)


def test_product_of_a_tensor_with_itself():
    check(lambda x: [product("BatchMatMulV2", x, x, *flags) for flags in FLAGS], c64[2, 4, 4])


@pytest.mark.parametrize("perm", list(itertools.permutations(range(3))), ids=str)
def test_transposes_on_each_side_cost_no_launch(perm):
    def stored(*shape):
        return f32[tuple(shape[perm.index(axis)] for axis in range(3))]

    def transposed(x, y):
        return tf.transpose(tf.transpose(x, perm) @ tf.transpose(y, perm), perm)

    check(transposed, stored(3, 8, 16), stored(3, 16, 24), kernels=1)


def test_conjugate_transpose_and_adjoint_cancel():
    def twice(x, y):
        return tf.matmul(tf.linalg.adjoint(x), tf.math.conj(y), adjoint_a=True, adjoint_b=True)

    check(twice, c64[2, 3, 4], c64[2, 5, 4])


def test_explicit_broadcast_costs_no_launch():
    check(lambda x, w: x @ tf.broadcast_to(w, [4, 8, 16]), f32[4, 6, 8], f32[8, 16], kernels=1)


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_dense_layer_is_one_launch(dtype):
    def dense(x, w, bias, residual):
        return tf.cast(tf.nn.relu(tf.nn.bias_add(x @ w, bias)) * 0.5 + residual, tf.float32)

    spec = Random(dtype)
    tolerance = 2e-3 if dtype == "float16" else None
    check(dense, spec[2, 16, 32], spec[32, 24], spec[24], spec[2, 16, 24], kernels=1, tolerance=tolerance)


def test_head_split_from_shape_arithmetic():
    def scores(*projections):
        batch, length = tf.unstack(tf.shape(projections[0])[:2])
        q, k = (tf.transpose(tf.reshape(x, [batch, length, 4, -1]), [0, 2, 1, 3]) for x in projections)
        return tf.matmul(q, k, transpose_b=True)

    check(scores, f32[2, 9, 32], f32[2, 9, 32], dynamic=True, kernels=1)


def test_tf32_when_tensorflow_allows_it():
    check(tf.matmul, f32[2, 32, 64], f32[2, 64, 48], tf32=True, tolerance=TF32_TOLERANCE)


def test_gradients():
    def gradients(x, y, upstream):
        with tf.GradientTape() as tape:
            tape.watch([x, y])
            result = tf.matmul(x, y, adjoint_b=True)
        return tape.gradient(result, [x, y], upstream)

    check(gradients, f32[2, 1, 4, 5], f32[3, 6, 5], f32[2, 3, 4, 6], dynamic=True)


@pytest.mark.parametrize(("shape", "name"), [((4, 4), "Dot"), ((2, 4, 4), "BatchMatMulTranspose")])
def test_rank_decides_the_ir_op(shape, name):
    report = tfbridge.explain(lambda x, y: raw.BatchMatMulV2(x=x, y=y), *[tf.TensorSpec(shape)] * 2)
    assert [op for op in ("Dot", "BatchMatMulTranspose") if op in report.ir] == [name]
