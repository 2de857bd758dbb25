"""Einsums of two operands, as models write them."""

import math

from tools.benchmarks.sweep.case import C64, FLOATS, Case, Input, Shape, named, with_gradients
from tools.benchmarks.sweep.drawing import Draw, draws

_EQUATIONS = {
    "btd,dhk->bhtk": {"t": (128, 197, 512), "d": (512, 1024), "h": (8, 12), "k": (64, 80)},
    "bhtk,hkd->btd": {"t": (128, 197, 512), "d": (512, 1024), "h": (8, 12), "k": (64, 80)},
    "becd,edf->becf": {"e": (8, 16), "c": (40, 128), "d": (512, 1024), "f": (1024, 2048)},
    "bhwc,bhwd->bcd": {"h": (28, 64), "w": (28, 64), "c": (64, 256), "d": (64, 128)},
    "bqc,bhwc->bqhw": {"q": (100, 200), "c": (128, 256), "h": (64, 100), "w": (64, 152)},
    "bixy,ioxy->boxy": {"i": (32, 64), "o": (32, 64), "x": (12, 32), "y": (16, 32)},
    "bnvc,vw->bnwc": {"n": (64, 300), "v": (18, 25), "w": (18, 25), "c": (64, 128)},
    "bikc,bjkc->bijc": {"i": (128, 200), "j": (128, 200), "k": (128, 200), "c": (32, 128)},
    "bnd,bd->bn": {"n": (50, 200, 1000), "d": (64, 128, 300)},
    "bhwc,wkc->bhwk": {"h": (14, 64), "w": (14, 64), "k": (14, 64), "c": (64, 80)},
}


def _einsum(d: Draw, equation: str, passes: int) -> tuple[Case, Shape]:
    dtype = C64 if equation.startswith("bixy") else d.pick(*FLOATS)
    sizes = {label: d.size(*options) for label, options in _EQUATIONS[equation].items()}
    terms = equation.replace("->", ",").split(",")
    elements = sum(math.prod(sizes.get(label, 1) for label in term) for term in terms if "b" in term)
    sizes["b"] = d.to_multiply(dtype, passes * math.prod(sizes.values()), passes * elements)
    x, y, result = (tuple(sizes[label] for label in term) for term in terms)
    case = Case(
        named(*terms, dtype, x, y),
        [Input(dtype, x), Input(dtype, y, deviation=0.1)],
        lambda tf, *operands: tf.einsum(equation, *operands),
        lambda torch, *operands: torch.einsum(equation, *operands).contiguous(),
        math.prod(sizes.values()),
    )
    return case, result


@draws(len(_EQUATIONS))
def forward(d: Draw) -> Case:
    return _einsum(d, d.in_turn(*_EQUATIONS), passes=1)[0]


@draws(1)
def backward(d: Draw) -> Case:
    equation = d.pick(*(each for each in _EQUATIONS if not each.startswith("bixy")))
    return with_gradients(*_einsum(d, equation, passes=3), count=2)
