"""Programs that write state in place."""

import random
from dataclasses import replace

import numpy as np
import pytest

from test.support.kernels import build, dot, on_both_devices
from test.support.numbers import assert_close, f32
from tfbridge.backends.base import Settings, WeightSet
from tfbridge.backends.gpu.codegen.compiler import compile_all
from tfbridge.backends.gpu.disk_cache import DiskCache
from tfbridge.backends.gpu.fusion.in_place import writes_state
from tfbridge.backends.gpu.kernel_ir.code import Binary
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.ir import Builder, Combine, Fn, Scatter, TensorType, evaluate
from tfbridge.ir.types import F32
from tfbridge.passes import optimize
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend


def check_updates(backend, function, *inputs, state, calls=3):
    """The first `state` outputs take the places of the first inputs. Returns the program."""
    graph, arrays = build(function, *inputs)
    graph, backend = (
        replace(graph, updates={at: at for at in range(state)}),
        open_backend(Options(backend=backend)),
    )
    program = backend.compile(optimize(graph), Settings(), {})
    resident, weights = [backend.upload(array, Settings()) for array in arrays[:state]], WeightSet()
    for _ in range(calls):
        expected = evaluate(graph, arrays)
        results = program.run([*resident, *arrays[state:]], weights, to_host=True)
        assert results[:state] == [None] * state
        arrays = [*map(backend.download, resident), *arrays[state:]]
        for result, wanted in zip([*arrays[:state], *results[state:]], expected, strict=True):
            assert_close(result, wanted)
    return program


def adam(b, w, m, v, gradient, rate):
    m = b.add(m, b.mul(b.sub(gradient, m), 0.1))
    v = b.add(v, b.mul(b.sub(b.mul(gradient, gradient), v), 0.01))
    return b.sub(w, b.div(b.mul(m, rate), b.add(b.apply(Fn.SQRT, b.apply(Fn.ABS, v)), 1))), m, v


@on_both_devices
def test_a_choice_between_new_and_old_is_one_kernel_in_place(backend):
    def step(b, w, m, v, gradient, rate):
        finite = b.apply(Fn.LT, rate, 1e9)
        return tuple(b.select(finite, *pair) for pair in zip(adam(b, w, m, v, gradient, rate), (w, m, v)))

    program = check_updates(backend, step, *[f32[33, 70]] * 4, f32[()], state=3)
    assert (len(program.launches), program.scratch_bytes) == (1, 0)


@on_both_devices
@pytest.mark.parametrize(
    "step",
    [
        lambda b, x, y: (y, x),
        lambda b, x, y: (b.add(x, y), x, x),
        lambda b, x, y: (b.add(x, b.transpose(x, (1, 0))), y),
        lambda b, x, y: (b.mul(dot(b, x, y), 0.1), b.mul(dot(b, y, x), 0.1)),
        lambda b, x, y: (new := b.mul(x, 0.5), new, new, dot(b, new, x)),
        lambda b, x, y: (b.concat([b.slice_axis(x, 0, range(1, 48)), b.slice_axis(y, 0, range(1))], 0), y),
        lambda b, x, y: (b.sub(x, b.reduce(Combine.MAX, x, [0])), b.full(y.shape, 1, F32)),
    ],
    ids=["swap", "old value", "transpose", "products", "old and new", "shift", "reduction"],
)
def test_an_old_value_that_is_needed_elsewhere_is_read_first(backend, step):
    check_updates(backend, step, f32[48, 48], f32[48, 48], state=2, calls=2)


@on_both_devices
@pytest.mark.parametrize("seed", range(24))
def test_random_updates(backend, seed):
    def step(b, *values):
        choice, values = random.Random(seed).choice, list(values)
        rows = b.broadcast(b.constant(np.int32([[3], [0], [3]])), (3, 6))
        distinct = b.broadcast(b.constant(np.int32([[4], [-1], [1]])), (3, 6))
        ops = [
            b.add,
            b.sub,
            lambda x, y: b.apply(Fn.TANH, dot(b, x, y)),
            lambda x, y: b.transpose(x, (1, 0)),
            lambda x, y: b.add(x, b.reduce(Combine.MAX, y, [choice([0, 1])])),
            lambda x, y: b.emit(Scatter(Combine.SUM, 0), x, rows, b.slice_axis(y, 0, range(3))),
            lambda x, y: b.emit(Scatter(None, 0), x, distinct, b.slice_axis(y, 0, range(3))),
        ]
        state = values[:4]
        for at in [choice(range(4)) for _ in range(9)]:
            state[at] = choice(ops)(choice([state[at], state[at], choice(values)]), choice(values))
            values.append(state[at])
        return (*state, choice(values))

    check_updates(backend, step, *[f32[6, 6]] * 5, state=4, calls=1)


def many_updates(backend, count):
    def step(b, *values):
        *state, rate = values
        triples = [state[at : at + 3] for at in range(0, 3 * count, 3)]
        return tuple(
            x for each, gradient in zip(triples, state[3 * count :]) for x in adam(b, *each, gradient, rate)
        )

    shapes = [f32[(16, 5, 2048)[at % 3]] for at in range(count)]
    inputs = [*(shape for shape in shapes for _ in range(3)), *shapes, f32[()]]
    return check_updates(backend, step, *inputs, state=3 * count, calls=1 if backend == "INTERPRETER" else 3)


@on_both_devices
def test_the_updates_of_many_variables_share_launches(backend):
    count = 9 if backend == "INTERPRETER" else 210
    assert len(many_updates(backend, count).launches) == -(-count // 75)


def test_a_team_of_updates_compiles_and_loads_before_it_stores(tmp_path):
    (launch,) = many_updates("INTERPRETER", 4).launches
    (binary,) = compile_all([launch.call.code], 90, DiskCache(tmp_path)).values()
    assert isinstance(binary, Binary) and launch.call.code.text.count("tl.debug_barrier()") == 3


def test_gradients_die_early_and_updates_still_come_in_a_few_runs():
    layers, b = 48, Builder()
    weights = [b.parameter(f"w{at}", TensorType(F32, (1024, 1024))) for at in range(layers)]
    activations = [x := b.parameter("x", TensorType(F32, (8, 1024)))]
    for weight in weights:
        activations.append(b.apply(Fn.TANH, dot(b, activations[-1], weight)))
    error, gradients = activations.pop(), []
    for weight in reversed(weights):
        gradients.append(b.product(activations.pop(), "ki", error, "kj", "ij"))
        error = b.product(error, "ik", weight, "jk", "ij")
    new = [b.sub(weight, b.mul(gradient, 0.1)) for weight, gradient in zip(weights, reversed(gradients))]
    kernels = lower(replace(b.finish([*weights, x], new), updates={at: at for at in range(layers)})).kernels
    last_read = {buffer: at for at, kernel in enumerate(kernels) for buffer in kernel.reads}
    lives = [
        (at, s.buffer) for at, kernel in enumerate(kernels) if not writes_state(kernel) for s in kernel.stores
    ]
    peak = max(
        sum(x.type.nbytes for at, x in lives if at <= now <= last_read[x]) for now in range(len(kernels))
    )
    runs = "".join("w" if writes_state(kernel) else " " for kernel in kernels).split()
    assert sum(map(len, runs)) == layers and len(runs) <= layers // 4
    assert peak <= 6 * weights[0].type.nbytes
