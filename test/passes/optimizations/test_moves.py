from test.support.numbers import f32
from test.support.rewrites import check_pass
from tfbridge.ir import Combine, Fn
from tfbridge.ir.types import F16


def flip(b, x):
    return b.transpose(x, (1, 0))


def exp(b, x):
    return b.apply(Fn.EXP, x)


def test_unary_ops_move_up_to_join_other_work():
    check_pass(
        lambda b, x, y: b.mul(exp(b, flip(b, b.add(x, y))), 3),
        f32[2, 3],
        f32[2, 3],
        ops="add exp mul Transpose",
    )
    check_pass(lambda b, x: exp(b, b.reduce(Combine.SUM, x, [1], False)), f32[2, 3], ops="Reduce exp Reshape")


def test_unary_ops_move_down_to_join_other_work():
    check_pass(
        lambda b, x, y: b.add(flip(b, b.sub(2, exp(b, x))), y),
        f32[2, 3],
        f32[3, 2],
        ops="Transpose exp sub add",
    )
    check_pass(
        lambda b, x: b.reduce(Combine.MAX, flip(b, exp(b, x)), [0]), f32[2, 3], ops="Transpose exp Reduce"
    )


def test_an_op_that_has_company_stays():
    check_pass(lambda b, x: b.reduce(Combine.MAX, flip(b, exp(b, b.mul(x, x))), [0]), f32[2, 3], ops=...)


def test_chains_merge_across_unary_ops():
    check_pass(lambda b, x: flip(b, b.cast(exp(b, flip(b, x)), F16)), f32[2, 3], ops="exp Cast")


def test_a_view_moves_past_a_scale_into_a_product():
    def function(b, x, y):
        return b.product(b.mul(flip(b, x), 0.5), "ik", y, "kj", "ij")

    check_pass(function, f32[3, 2], f32[3, 4], ops="mul Dot")


def test_unary_ops_move_before_a_broadcast_inside_a_chain():
    check_pass(
        lambda b, x: exp(b, b.reshape(b.broadcast(x, (3, 4)), (12,))), f32[3, 1], ops="exp Broadcast Reshape"
    )


def test_nothing_moves_across_padding():
    check_pass(lambda b, x: exp(b, b.pad(b.mul(x, x), (1,), (2,))), f32[3], ops=...)
    check_pass(lambda b, x: b.reduce(Combine.SUM, b.pad(exp(b, x), (1,), (2,)), [0]), f32[3], ops=...)


def test_nothing_moves_when_the_value_has_other_users():
    check_pass(lambda b, x: [y := flip(b, b.mul(x, x)), exp(b, y)], f32[2, 3], ops=...)
    check_pass(lambda b, x: [y := b.mul(x, x), exp(b, flip(b, y))], f32[2, 3], ops=...)
    check_pass(lambda b, x: [y := exp(b, flip(b, x)), flip(b, y)], f32[2, 3], ops=...)
    check_pass(lambda b, x: [y := exp(b, x), b.reduce(Combine.SUM, flip(b, y), [0])], f32[2, 3], ops=...)


def test_binary_ops_do_not_move():
    check_pass(lambda b, x, y: flip(b, b.add(flip(b, x), y)), f32[2, 3], f32[3, 2], ops=...)
