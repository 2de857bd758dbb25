import numpy as np
import pytest

import tfbridge
from test.support.numbers import Random, f32
from test.support.oracle import check, tf
from test.translate.helpers import rounded_once

SIZES = dict(zip("abcdhijkqI01", [2, 3, 4, 5, 2, 3, 4, 5, 6, 2, 3, 4]))


def einsum(equation, *inputs):
    return tf.raw_ops.Einsum(inputs=inputs, equation=equation)


def check_equation(equation, *inputs, **settings):
    check(lambda *x: einsum(equation, *x), *inputs, **settings)


def operands(equation, spec=f32, sizes=SIZES):
    """An ellipsis stands for two dimensions."""
    terms = equation.partition("->")[0].replace("...", "ah").split(",")
    return [spec[tuple(sizes[label] for label in term)] for term in terms]


ONE_OPERAND = (
    "-> i->i ij->ji ijk->kij ij-> ijk->j ijk->ki ii-> ii->i iii->i iji->ji iji->j iijj->ij ijij->ji iijj-> "
    "i->ii ij->jiij ii->iii ...->... ...ij->...ji i...->...i i...j->j...i ...ii->...i i...i->... ...i->i...i"
)
TWO_OPERANDS = (
    ",-> ,ij->ji i,->i i,i-> i,i->i i,j->ji i,j-> ij,ij-> ij,ji->ij ij,j->i i,ij->j ij,jk->ik ij,jk->ki "
    "ji,kj->ik ij,jk->ijk ij,jk-> ij,jk->j bij,bjk->bik ibj,kjb->kbi bij,jk->bik abc,cdi->abdi abcd,cdi->abi "
    "abcd,dci->iab bqhd,bkhd->bhqk bhqk,bkhd->bqhd abc,cd->d iij,jk->ik ii,jj->ij iji,kjk->ki ij,jk->iik "
    "iI,Ij->ij 01,1j->0j ...ij,...jk->...ik i...j,j...k->k...i ...i,ij->...j ij...,...jk->i...k"
    " ...i,...i->..."
)


@pytest.mark.parametrize("equation", ONE_OPERAND.split() + TWO_OPERANDS.split())
def test_equation(equation):
    check_equation(equation, *operands(equation))


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float64", "complex64", "complex128", "int32", "int64"]
)
def test_dtype(dtype):
    def forms(x, y):
        pairs = [tf.einsum(equation, x, y) for equation in ("bij,bjk->kbi", "bii,bik->bik", "bij,bjk->k")]
        return [*pairs, einsum("bii->b", x), einsum("bij->jbb", x)]

    check(forms, Random(dtype)[2, 4, 4], Random(dtype)[2, 4, 3], reference=rounded_once(forms))


@pytest.mark.parametrize(
    ("equation", "x", "y"),
    [
        ("...ij,...jk->...ik", (2, 1, 3, 4), (5, 4, 2)),
        ("...ij,...jk->...ik", (3, 4), (2, 2, 4, 5)),
        ("...ij,...jk->ik", (3, 4), (4, 5)),
        ("ij,jk->...ik", (3, 4), (4, 5)),
        ("i...,...i->...", (3, 1, 2), (4, 1, 3)),
        ("...,...->...", (3, 1), (2, 1, 4)),
        ("...ii,...->i...", (1, 3, 3), (2, 4)),
        ("...ij,...jk->...ik", (1, 3, 4), (0, 4, 5)),
    ],
    ids=str,
)
def test_ellipses_broadcast(equation, x, y):
    check_equation(equation, f32[x], f32[y])


@pytest.mark.parametrize("size", [0, 1])
@pytest.mark.parametrize("label", "bijk")
def test_label_of_size_zero_or_one(label, size):
    def forms(x, y):
        return [tf.einsum(equation, x, y) for equation in ("bij,bjk->kib", "bij,bjk->i", "bij,bjk->bijk")]

    check(forms, *operands("bij,bjk", sizes=SIZES | {label: size}))


@pytest.mark.parametrize("size", [0, 1])
def test_diagonal_of_size_zero_or_one(size):
    check(lambda x: [einsum(f"iij->{out}", x) for out in ("", "j", "ji", "iji")], f32[size, size, 2])


def test_nan_off_the_diagonal_is_not_read_and_nan_on_it_does_not_spread():
    x = np.float32([[1, np.nan, 2], [3, np.inf, 4], [np.nan, 5, 6]])
    check(lambda x: [einsum("ii->i", x), einsum("ii->ii", x), einsum("ii->", x)], x)


@pytest.mark.parametrize("equation", ["ij,jk", "ba", "ii", " i j , j k -> k i ", "ij,jk,kd,dq->iq", "i,i,i"])
def test_forms_that_tf_einsum_rewrites(equation):
    check(lambda *x: tf.einsum(equation, *x), *operands(equation.replace(" ", "")), dynamic=True)


@pytest.mark.parametrize(
    "equation", ["bqhd,bkhd->bhqk", "bhqk,bkhd->bqhd", "bqk,khd->bqhd", "bqhd,hdk->bqk", "bq,bd->dqb"]
)
def test_attention_products_take_one_launch(equation):
    sizes = {"b": 2, "h": 4, "q": 24, "k": 32, "d": 16}
    check_equation(equation, *operands(equation, sizes=sizes), kernels=1)


def test_product_that_contracts_nothing_is_elementwise():
    report = tfbridge.explain(lambda x: tf.einsum("bi,bj->bij", x, x), tf.TensorSpec([2, 3]))
    assert "mul" in report.ir
    assert "BatchMatMulTranspose" not in report.ir


@pytest.mark.parametrize("equation", ["...ij,...jk->...ik", "iij,jk->k", "bqhd,bkhd->bhqk"])
def test_gradients(equation):
    def gradients(x, y):
        with tf.GradientTape() as tape:
            tape.watch([x, y])
            loss = tf.nn.l2_loss(tf.einsum(equation, x, y))
        return tape.gradient(loss, [x, y])

    check(gradients, *operands(equation))


def test_random_equations(pytestconfig):
    rng = np.random.default_rng(0)

    def subscripts(labels):
        return "".join(rng.choice(list(labels), rng.integers(5))) if labels else ""

    for _ in range(pytestconfig.getoption("seeds") // 5):
        terms = [subscripts("abcd") for _ in range(2)]
        equation = f"{','.join(terms)}->{subscripts(sorted(set(''.join(terms))))}"
        sizes = dict(zip("abcd", rng.integers(1, 5, 4).tolist()))
        check_equation(equation, *operands(equation, sizes=sizes))
