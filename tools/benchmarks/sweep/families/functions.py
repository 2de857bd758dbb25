"""Special functions, and functions of complex numbers."""

from tools.benchmarks.sweep.case import C64, F32, Case, Input, named
from tools.benchmarks.sweep.drawing import Draw, draws


@draws(9)
def special(d: Draw) -> Case:
    name, mean, deviation, *spellings = d.in_turn(
        ("lgamma", 8, 1, lambda tf, x: tf.math.lgamma(x), lambda _, x: x.lgamma()),
        ("digamma", 8, 1, lambda tf, x: tf.math.digamma(x), lambda _, x: x.digamma()),
        ("erfinv", 0, 0.15, lambda tf, x: tf.math.erfinv(x), lambda _, x: x.erfinv()),
        ("ndtri", 0.5, 0.07, lambda tf, x: tf.math.ndtri(x), lambda torch, x: torch.special.ndtri(x)),
        ("i0e", 0, 5, lambda tf, x: tf.math.bessel_i0e(x), lambda torch, x: torch.special.i0e(x)),
        ("i1e", 0, 5, lambda tf, x: tf.math.bessel_i1e(x), lambda torch, x: torch.special.i1e(x)),
        ("nextafter", 0, 1, lambda tf, x: tf.math.nextafter(x, x + 1), lambda _, x: x.nextafter(x + 1)),
        ("inv", 8, 1, lambda tf, x: tf.raw_ops.Inv(x=x), lambda _, x: 1 / x),
        (
            "approximate_equal",
            0,
            1,
            lambda tf, x: tf.raw_ops.ApproximateEqual(x=x, y=2 * x, tolerance=0.5),
            lambda _, x: x.abs() <= 0.5,
        ),
    )
    width = d.size(100, 768, 1000, 4096)
    shape = (d.to_move(F32, 2 * width), width)
    return Case(named(name, F32, shape), [Input(F32, shape, mean, deviation)], *spellings)


@draws(5)
def of_complex_numbers(d: Draw) -> Case:
    name, *spellings = d.in_turn(
        ("exp", lambda tf, x: tf.exp(x), lambda _, x: x.exp()),
        ("sqrt", lambda tf, x: tf.sqrt(x), lambda _, x: x.sqrt()),
        ("log", lambda tf, x: tf.math.log(x), lambda _, x: x.log()),
        ("prod", lambda tf, x: tf.reduce_prod(x, 1), lambda _, x: x.prod(1)),
        ("div_no_nan", lambda tf, x: tf.math.divide_no_nan(x, x + 9), lambda _, x: x / (x + 9)),
    )
    width = d.size(8, 16, 100, 257)
    shape = (d.to_move(C64, 2 * width), width)
    return Case(named(name, C64, shape), [Input(C64, shape)], *spellings)
