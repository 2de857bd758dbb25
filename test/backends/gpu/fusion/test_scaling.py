"""Planning takes work about in proportion to a graph's size. Calls are counted, since times vary."""

import cProfile
import pstats

import pytest

from test.support.kernels import build, check, dot
from test.support.numbers import f32
from tfbridge.backends.base import Settings
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.ir import Combine, Fn
from tfbridge.passes import optimize
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend


def shuffles(count, between=lambda b, x: b.apply(Fn.TANH, x)):
    def function(b, x):
        for _ in range(count):
            x = between(b, b.reshape(b.transpose(b.reshape(x, (2, 3, 8)), (0, 2, 1)), (2, 24)))
        return x

    return function


def bare_shuffles(count):
    return shuffles(count, lambda b, x: x)


def stacked_steps(count):
    return lambda b, x: b.concat([x := b.add(b.apply(Fn.TANH, x), 1) for _ in range(count)], 0)


def copies(count):
    return lambda b, x: b.apply(Fn.EXP, b.concat([x] * count, 1))


def stacked_products(count):
    def function(b, x):
        weight = b.full((24, 24), 0.5, x.dtype)
        return dot(b, b.concat([x := b.apply(Fn.TANH, dot(b, x, weight)) for _ in range(count)], 0), weight)

    return function


def calls_to_plan(function):
    graph, _ = build(function, f32[2, 24])
    with cProfile.Profile() as profile:
        lower(optimize(graph))
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize(
    ("model", "size"),
    [(shuffles, 12), (bare_shuffles, 24), (stacked_steps, 96), (copies, 64), (stacked_products, 40)],
)
def test_ten_times_the_size_is_about_ten_times_the_work(model, size):
    assert calls_to_plan(model(10 * size)) < 15 * calls_to_plan(model(size))


@pytest.mark.parametrize("model", [shuffles(11), bare_shuffles(11), stacked_steps(70)])
def test_a_chain_that_is_cut_into_kernels_keeps_its_answer(model):
    check("INTERPRETER", model, f32[2, 24], choices=[0])


def encoder(count):
    def function(b, x, *weights):
        for weight in weights:
            hidden = b.apply(Fn.TANH, dot(b, x, weight))
            x = b.add(x, b.apply(Fn.SUB, hidden, b.reduce(Combine.MAX, hidden, (1,))))
        return x

    return function, f32[8, 24], *[f32[24, 24]] * count


def test_further_layers_are_neither_expanded_nor_joined_nor_written_again():
    def costly_calls(count):
        graph = optimize(build(*encoder(count), weights=count)[0])
        with cProfile.Profile() as profile:
            open_backend(Options(backend="INTERPRETER")).plan(graph, Settings(), {}, tuned=False)
        calls = pstats.Stats(profile).stats.items()
        costly = "make_kernel", "substituted", "fingerprint", "finish", "_by_fields"
        return {name: times for (_, _, name), (times, *_) in calls if name in costly}

    few = costly_calls(4)
    assert len(few) >= 4 and costly_calls(12) == few


def test_repeated_layers_keep_their_own_weights():
    check("INTERPRETER", *encoder(5), weights=5, choices=[0])


def test_a_layer_that_reads_one_value_twice_is_no_repeat_of_one_that_reads_two():
    def function(b, x, y):
        def layer(first, second):
            return b.reduce(Combine.SUM, b.apply(Fn.SUB, first, b.transpose(second, (1, 0))), (1,))

        return layer(x, y), layer(x, x), layer(y, x), layer(y, y)

    check("INTERPRETER", function, f32[8, 8], f32[8, 8], choices=[0])
