"""The shape errors of products, Einsum and Transpose: one text, whichever way the fault is met."""

import re
import textwrap

import numpy as np
import pytest

import tfbridge
from test.support.bridge import ON_CPU, counted
from test.support.numbers import assert_close, draw, f32
from test.support.oracle import check_error, tf
from test.translate.helpers import raw
from tfbridge.ir.types import format_shape


def product(op, **attrs):
    return lambda x, y: raw[op](x, y, name="scores", **attrs)


def einsum(equation):
    return lambda *inputs: raw.Einsum(inputs, equation, name="scores")


V1, V2 = product("BatchMatMul"), product("BatchMatMulV2")
CHAIN = einsum("ij,jk->ik")

FAULTS = {
    "vector": (V2, [(4,), (4, 2)], ["x must have at least rank 2", "adj_x=False", "adj_y=False", "matvec"]),
    "scalar": (V1, [(3, 4), ()], ["y must have at least rank 2, but has rank 0"]),
    "batch_in_matmul": (product("MatMul"), [(2, 3, 4), (4, 5)], ["a must have rank 2", "transpose_b=False"]),
    "v1_ranks": (V1, [(2, 3, 4), (4, 5)], ["does not broadcast", "rank 3 vs rank 2", "BatchMatMulV2 and"]),
    "v1_batches": (V1, [(2, 1, 3, 4), (2, 6, 4, 5)], ["1 vs 6", "dimension 1 is 6", "would broadcast"]),
    "batches": (V2, [(7, 2, 3, 4), (6, 4, 5)], ["cannot broadcast", "dimension 1 is 2", "dimension 0 is 6"]),
    "empty_batch": (V2, [(0, 3, 4), (2, 4, 5)], ["cannot broadcast", "0 vs 2"]),
    "contraction": (V2, [(2, 11, 13), (2, 17, 19)], ["13 vs 17", "dimension 2, which is 13", "adj_x=False"]),
    "flag_x": (product("BatchMatMul", adj_x=True), [(2, 3, 4), (2, 4, 5)], ["With adj_x=False the shapes"]),
    "flag_b": (product("MatMul"), [(3, 4), (5, 4)], ["With transpose_b=True the shapes would fit."]),
    "swapped": (product("BatchMatMulV3", Tout="float32"), [(4, 5), (3, 4)], ["5 vs 3", "x and y swapped"]),
    "label": (
        CHAIN,
        [(3, 4), (5, 6)],
        ["'ij,jk->ik'", "'j'", "4 vs 5", "dimension 1 is 4", "dimension 0 is 5"],
    ),
    "label_of_size_one": (CHAIN, [(3, 1), (5, 6)], ["'j'", "only under an ellipsis"]),
    "einsum_swapped": (CHAIN, [(4, 5), (3, 4)], ["With the operands swapped the shapes would fit."]),
    "diagonal": (einsum("ii->i"), [(3, 4)], ["'i'", "dimension 0 is 3, dimension 1 is 4"]),
    "too_few_subscripts": (
        CHAIN,
        [(2, 3, 4), (4, 5)],
        ["'ij' need rank 2", "inputs[0] has rank 3", "ellipsis"],
    ),
    "too_many_subscripts": (einsum("...ijk->i"), [(3, 4)], ["'...ijk' need at least rank 3"]),
    "ellipses": (
        einsum("...i,...i->..."),
        [(2, 4), (3, 4)],
        ["cannot broadcast: 2 vs 3", "dimension 0 is 3"],
    ),
    "ellipsis_dropped": (einsum("...i->i"), [(2, 4)], ["the output must have an ellipsis"]),
    "no_arrow": (einsum("ij,jk"), [(3, 4), (4, 5)], ["'ij,jk' is malformed", "'->'"]),
    "two_arrows": (einsum("i->i->i"), [(3,)], ["malformed", "has 2"]),
    "stray_period": (einsum("i.j->i"), [(3, 4, 5)], ["malformed", "'i.j'"]),
    "unknown_output": (einsum("ij->k"), [(3, 4)], ["malformed", "'k'"]),
    "operand_count": (einsum("ij->i"), [(3, 4), (3, 4)], ["malformed", "operands is 2"]),
}
PERMUTATIONS = {
    "short": ([1, 0], "has 2 for rank 3"),
    "long": ([0, 2, 1, 3], "has 4 for rank 3"),
    "too_high": ([0, 3, 1], "dimension 3, which is out of range"),
    "too_low": ([0, -4, 1], "dimension -4, which is out of range"),
    "repeat": ([0, 2, -1], "repeats dimension 2 and leaves out dimension 1"),
}
for name, (perm, text) in PERMUTATIONS.items():
    for op in "Transpose", "ConjugateTranspose":
        FAULTS[f"{op}_{name}"] = (
            lambda x, op=op, perm=perm: raw[op](x, perm, name="scores"),
            [(2, 3, 4)],
            [f"permutation {format_shape(perm)}", text],
        )


def without_scopes(error):
    return re.sub(r"'[^' ]*/scores'", "'scores'", str(error))


@pytest.mark.parametrize("case", FAULTS)
def test_one_text_for_every_way_in(case, tmp_path):
    fn, shapes, texts = FAULTS[case]
    tensors = [tf.ones(shape) for shape in shapes]
    with pytest.raises(tfbridge.ShapeError) as raised:
        tfbridge.explain(tf.function(fn, autograph=False), *tensors)
    message = str(raised.value)
    assert re.match(r"\w+ 'scores': ", message)
    for shape in shapes:
        assert re.search(rf"float32{re.escape(format_shape(shape))} +\(rank {len(shape)}\)", message)
    assert [text for text in texts if text not in message] == [], message

    def assert_raises_it(kind, call, *arguments):
        with pytest.raises(kind) as raised:
            call(*arguments)
        assert message in without_scopes(raised.value)

    def export_and_call(specs):
        tfbridge.export(tf.function(fn, autograph=False), tmp_path / "model", specs)
        tfbridge.load(tmp_path / "model", backend="CPU")(*(x.numpy() for x in tensors))

    def bridged(signature):
        return tfbridge.function(tf.function(fn, signature, autograph=False), **ON_CPU)

    # TensorFlow lets these through its tracing, so they are first met by a run.
    passes_tracing = case in ("Transpose_repeat", "ConjugateTranspose_repeat")
    assert_raises_it(
        tf.errors.InvalidArgumentError if passes_tracing else ValueError, bridged(None), *tensors
    )
    assert_raises_it(tfbridge.ShapeError, export_and_call, [tf.TensorSpec(shape) for shape in shapes])
    # These need no shape to be seen, so TensorFlow never lets them reach a run.
    if "malformed" not in message and "out of range" not in message:
        unranked = [tf.TensorSpec(None)] * len(shapes)
        assert_raises_it(tf.errors.InvalidArgumentError, bridged(unranked), *tensors)
        assert_raises_it(tfbridge.ShapeError, export_and_call, unranked)
        check_error(fn, *(f32[shape] for shape in shapes), match=message)


@pytest.mark.parametrize("case", PERMUTATIONS)
def test_fed_permutation(case):
    perm, text = PERMUTATIONS[case]
    x, perm = f32[2, 3, 4], np.int32(perm)
    message = check_error(raw.Transpose, x, perm, match=[text, "[2,3,4]", format_shape(perm)])
    bridged = tfbridge.function(lambda *inputs: raw.Transpose(*inputs), **ON_CPU)
    with pytest.raises(tf.errors.InvalidArgumentError if len(perm) == 3 else ValueError) as raised:
        bridged(*map(tf.constant, draw([x, perm])))
    rule = message.splitlines()[0].partition(": ")[2]
    traced = rule.replace(format_shape(perm), format_shape([None] * len(perm)))
    assert (rule if len(perm) == 3 else traced) in str(raised.value)
    assert "x: float32[2,3,4] (rank 3)" in str(raised.value)


def test_layout_of_the_message():
    expected = """\
        BatchMatMulV2 'scores': the contracted dimensions differ: 64 vs 32.
          x: float32[8,12,128,64] (rank 4), adj_x=False -> contracts dimension 3, which is 64
          y: float32[8,12,64,32]  (rank 4), adj_y=True  -> contracts dimension 3, which is 32
          With adj_y=False the shapes would fit."""
    with pytest.raises(tfbridge.ShapeError) as raised:
        specs = tf.TensorSpec([8, 12, 128, 64]), tf.TensorSpec([8, 12, 64, 32])
        tfbridge.explain(product("BatchMatMulV2", adj_y=True), *specs)
    assert str(raised.value) == textwrap.dedent(expected)


@pytest.mark.parametrize("case", ["contraction", "label", "v1_ranks"])
def test_no_hint_where_nothing_simple_would_mend_it(case):
    fn, shapes, _ = FAULTS[case]
    shapes = [(2, 3, 3, 4), (5, 4, 5)] if case == "v1_ranks" else shapes
    assert "would" not in check_error(fn, *(f32[shape] for shape in shapes))


@pytest.mark.parametrize(
    ("fn", "bad", "good"),
    [
        (V2, [f32[2, 3, 4], f32[2, 5, 6]], [f32[2, 3, 4], f32[2, 4, 6]]),
        (CHAIN, [f32[3, 4], f32[5, 6]], [f32[3, 5], f32[5, 6]]),
        (raw.Transpose, [f32[2, 3], np.int32([1, 1])], [f32[2, 3], np.int32([1, 0])]),
    ],
    ids=["product", "einsum", "fed_permutation"],
)
@pytest.mark.parametrize("backend", ["CPU", "INTERPRETER"])
def test_the_next_good_call_works(fn, bad, good, backend, tmp_path):
    bad, good = draw(bad), draw(good)
    plain = tf.function(lambda x, y: fn(x, y), [tf.TensorSpec(None, x.dtype) for x in good], autograph=False)
    tfbridge.export(plain, tmp_path / "model")
    ways = {
        tf.errors.InvalidArgumentError: tfbridge.function(plain, backend=backend),
        tfbridge.ShapeError: tfbridge.load(tmp_path / "model", backend=backend),
    }
    for error, model in ways.items():
        for _ in range(2):
            with counted(cluster_runs=1):
                with pytest.raises(error, match="rank"):
                    model(*bad)
                assert_close(model(*good), fn(*good))


@pytest.mark.parametrize(
    ("fn", "shapes", "texts"),
    [
        (tf.matmul, [(None, 3, 4), (None, 5, 4)], ["[?,3,4]", "4 vs 5", "With adj_y=True"]),
        (tf.matmul, [(4,), (None, 2)], ["[4]", "(rank 1)", "[?,2]"]),
        (lambda x, y: x @ y, [(2, None, 4), (3, 4, None)], ["[2,?,4]", "2 vs 3"]),
        (lambda *x: tf.einsum("bij,bjk", *x), [(None, 3, 4), (2, 5, 6)], ["[?,3,4]", "'j'", "4 vs 5"]),
        (lambda *x: tf.einsum("ij,jk,kl->il", *x), [(2, 3), (3, 4), (5, 6)], ["'k'", "[3,4]", "[5,6]"]),
        (lambda *x: tf.einsum("ij,jk->ik", *x), [(2, 3, 4), (4, 5)], ["'ij'", "(rank 3)"]),
        (lambda *x: tf.einsum("ij,jk->iz", *x), [(2, 3), (3, 4)], ["'z'", "[2,3]"]),
        (lambda *x: tf.einsum("ij->i->j", *x), [(2, 3)], ["malformed", "[2,3]"]),
        (lambda x: tf.transpose(x, [0, 2]), [(None, 3)], ["[0,2]", "[?,3]", "out of range"]),
        (lambda x, y: tf.tensordot(x, y, 1), [(2, 3, 4), (5, 6)], ["4 vs 5"]),
    ],
)
def test_everyday_spellings_while_tracing(fn, shapes, texts):
    specs = [tf.TensorSpec(shape) for shape in shapes]
    with pytest.raises(tfbridge.ShapeError) as raised:
        tfbridge.function(lambda *x: fn(*x), **ON_CPU).get_concrete_function(*specs)
    assert [text for text in texts if text not in str(raised.value)] == [], str(raised.value)
