"""Planning takes work about in proportion to a graph's size. Calls are counted, since times vary."""

import cProfile
import pstats

import pytest

from test.support.kernels import build, check, dot
from test.support.numbers import f32
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.ir import Fn
from tfbridge.passes import optimize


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
