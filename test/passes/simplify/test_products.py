import math

from test.support.numbers import c64, f16, f32
from test.support.rewrites import check_pass
from tfbridge.ir import BatchMatMulTranspose, Fn
from tfbridge.passes.optimizations import regrouping

PRODUCT = "BatchMatMulTranspose"


def matmul(b, x, y):
    batch = list(range(x.rank - 2))
    return b.product(x, [*batch, "i", "k"], y, [*batch, "k", "j"], [*batch, "i", "j"])


def products(graph):
    return [node.op for node in graph.nodes if isinstance(node.op, BatchMatMulTranspose)]


def test_transposed_matrices_stay_a_dot():
    def function(b, x, y):
        return b.transpose(matmul(b, b.transpose(x, (1, 0)), b.transpose(y, (1, 0))), (1, 0))

    check_pass(function, f32[3, 3], f32[3, 3], ops="Dot")


def test_splitting_and_merging_heads_folds_away():
    def function(b, q, k, v):
        q, k, v = (b.transpose(b.reshape(x, (2, 5, 3, 4)), (0, 2, 1, 3)) for x in (q, k, v))
        weights = b.apply(Fn.TANH, matmul(b, q, b.transpose(k, (0, 1, 3, 2))))
        return b.reshape(b.transpose(matmul(b, weights, v), (0, 2, 1, 3)), (2, 5, 12))

    check_pass(function, *[f32[2, 5, 12]] * 3, ops=f"{PRODUCT} tanh {PRODUCT}")


def test_a_dot_of_reshaped_tensors_is_no_longer_a_dot():
    def function(b, x, y):
        return b.reshape(matmul(b, b.reshape(x, (6, 4)), y), (2, 3, 5))

    assert products(check_pass(function, f32[2, 3, 4], f32[4, 5], ops=PRODUCT))[0].extents == (6, 4, 5)


def test_a_label_splits_where_a_transpose_cuts_it():
    def function(b, x, y):
        return matmul(b, b.reshape(b.transpose(x, (0, 2, 1)), (8, 3)), y)

    assert products(check_pass(function, f32[2, 3, 4], f32[3, 5], ops=PRODUCT))[0].extents == (2, 3, 4, 5)


def test_a_broadcast_batch_merges_into_the_rows():
    graph = check_pass(
        lambda b, x, y: matmul(b, x, b.broadcast(y, (7, 4, 5))), f32[7, 3, 4], f32[4, 5], ops=PRODUCT
    )
    assert products(graph)[0].extents == (21, 4, 5)


def test_grouped_heads_are_read_in_place():
    def function(b, q, k):
        return matmul(b, q, b.reshape(b.broadcast(b.reshape(k, (2, 1, 4, 5)), (2, 3, 4, 5)), (6, 4, 5)))

    check_pass(function, f32[6, 7, 4], f32[2, 4, 5], ops=PRODUCT)


def test_broadcast_rows_are_computed_once():
    graph = check_pass(
        lambda b, x, y: matmul(b, b.broadcast(x, (6, 4)), y), f32[1, 4], f32[4, 5], ops="Dot Broadcast"
    )
    assert products(graph)[0].extents == (4, 5)


def test_a_broadcast_along_the_contraction_stays():
    check_pass(lambda b, x, y: matmul(b, b.broadcast(x, (6, 4)), y), f32[6, 1], f32[4, 5], ops=...)


def test_a_view_without_common_dimensions_stays():
    def function(b, x, y):
        return matmul(b, b.reshape(b.transpose(x, (1, 0)), (2, 3)), y)

    check_pass(function, f32[2, 3], f32[3, 5], ops="Transpose " + PRODUCT)


def test_a_result_with_two_users_keeps_its_layout():
    check_pass(lambda b, x: [y := matmul(b, x, x), b.transpose(y, (1, 0))], f32[3, 3], ops=...)


def test_conjugates_fold():
    def function(b, x, y):
        x = b.transpose(b.apply(Fn.CONJ, x), (1, 0))
        return b.product(x, "ik", b.apply(Fn.CONJ, y), "kj", "ij", (False, True))

    (op,) = products(check_pass(function, c64[4, 3], c64[4, 5], ops="Dot"))
    assert (op.x.conjugate, op.y.conjugate) == (True, False)


def test_a_product_that_contracts_nothing_is_elementwise():
    check_pass(matmul, f16[2, 3, 1], f16[2, 1, 5], ops="Broadcast Broadcast mul", tolerance=0)
    check_pass(lambda b, x, y: b.product(x, "ik", y, "ki", "i", (True, False)), c64[3, 1], c64[1, 3])


def test_a_chain_is_regrouped_when_that_saves_much(monkeypatch):
    def cost(graph):
        return sum(math.prod(op.extents) for op in products(graph))

    def left(b, x, y, z):
        return matmul(b, matmul(b, x, y), z)

    def right(b, x, y, z):
        return matmul(b, x, b.transpose(matmul(b, y, z), (1, 0)))

    check_pass(left, f32[3, 90, 4], f32[3, 4, 90], f32[3, 90, 4], ops=..., tolerance=0)
    monkeypatch.setattr(regrouping, "MIN_WIDENED_SAVING", regrouping.MIN_SAVING)
    assert cost(check_pass(left, f32[3, 90, 4], f32[3, 4, 90], f32[3, 90, 4])) == 2 * 3 * 90 * 4 * 4
    assert cost(check_pass(right, f32[2, 60], f32[70, 50], f32[50, 60])) == 2 * 60 * 50 + 2 * 50 * 70
    assert cost(check_pass(left, f16[3, 90, 4], f16[3, 4, 90], f16[3, 90, 4])) == 2 * 3 * 90 * 90 * 4
    check_pass(left, f32[50, 40], f32[40, 50], f32[50, 40], ops=..., tolerance=0)


def test_a_product_of_weights_is_not_regrouped():
    def function(b, x, u, v):
        return matmul(b, x, matmul(b, u, v))

    check_pass(function, f32[2, 300], weights=[f32[300, 300], f32[300, 300]], tolerance=0)
