"""Reads and writes of a few rows at a position that the device holds."""

from dataclasses import replace

import numpy as np
import pytest

from test.backends.gpu.codegen.test_attention import attend
from test.backends.gpu.execution.test_control import body_kernels, check_calls
from test.backends.gpu.execution.test_updates import check_updates
from test.support.control import loop
from test.support.kernels import build, check, dot, on_both_devices
from test.support.numbers import c64, f32
from tfbridge.backends.gpu.kernel_ir.kernel import bytes_touched
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.ir import Combine, Fn
from tfbridge.passes import optimize

LAYERS, LENGTH, WIDTH = 3, 50, 4


@on_both_devices
@pytest.mark.parametrize("start", [-3, 2, 99])
@pytest.mark.parametrize("spec", [f32, c64], ids=lambda s: s.dtype.name)
def test_a_block_is_read_and_written_at_a_clamped_start(backend, spec, start):
    def moved(b, x, i):
        block = b.dynamic_slice(x, {0: i, 1: b.sub(i, 1)}, (2, 3, 5))
        return b.dynamic_update(x, b.add(block, block), {0: b.add(i, 1), 1: i})

    check(backend, moved, spec[6, 7, 5], np.int32(start), choices=[0])


@on_both_devices
def test_a_product_reads_a_block_where_it_lies(backend):
    def step(b, x, i, w):
        return dot(b, b.dynamic_slice(x, {0: i}, (20, 32)), w)

    check(backend, step, f32[90, 32], np.int32(7), f32[32, 24], weights=1, kernels=["product"])


@on_both_devices
def test_a_row_of_state_may_follow_from_its_other_rows(backend):
    def step(b, table, i):
        return b.dynamic_update(table, b.add(b.dynamic_slice(table, {0: i}, (2, WIDTH)), 1), {0: b.add(i, 1)})

    program = check_updates(backend, step, f32[LENGTH, WIDTH], np.int32(3), state=1)
    assert sum(kernel.bytes_moved for kernel in program.kernel_of_launch) < LENGTH * WIDTH


def taken(b, x, axis, at):
    return b.reshape(b.slice_axis(x, axis, range(at, at + 1)), x.shape[:axis] + x.shape[axis + 1 :])


def stacked(b, parts, axis):
    return b.concat([b.reshape(x, (*x.shape[:axis], 1, *x.shape[axis:])) for x in parts], axis)


def decode(b, cache, x, i, order=range(LAYERS)):
    """The cache is [batch, layers, 2, length, width]."""
    layers = []
    for number in order:
        keys, values = (taken(b, taken(b, cache, 1, number), 1, at) for at in (0, 1))
        keys, values = b.dynamic_update(keys, x, {1: i}), b.dynamic_update(values, b.mul(x, 2), {1: i})
        x = b.apply(Fn.TANH, b.reduce(Combine.SUM, b.mul(keys, values), [1]))
        layers.append(stacked(b, [keys, values], 1))
    return stacked(b, layers, 1), x


def written_bytes(kernels):
    stores = (store for kernel in kernels for store in kernel.stores)
    return sum(bytes_touched(store) for store in stores)


OPERANDS = f32[2, LAYERS, 2, LENGTH, WIDTH], f32[2, 1, WIDTH], np.int32(5)


@on_both_devices
def test_a_cache_that_is_sliced_and_stacked_again_is_written_in_place(backend):
    check_updates(backend, decode, *OPERANDS, state=1)
    graph = replace(build(decode, *OPERANDS)[0], updates={0: 0})
    kernels = lower(optimize(graph)).kernels
    assert len(kernels) == 2 * LAYERS and written_bytes(kernels) == 3 * LAYERS * 2 * WIDTH * 4


@on_both_devices
def test_so_is_one_that_a_loop_carries(backend):
    def body(b, cache, x, i):
        return *decode(b, cache, x, i), b.add(i, 1), b.apply(Fn.LT, i, 8)

    graph, arrays = build(lambda b, *carried: tuple(loop(b, body, carried)), *OPERANDS)
    program = check_calls(backend, optimize(graph), arrays)
    assert sum(kernel.bytes_moved for kernel in body_kernels(program)) < 1.2 * arrays[0].nbytes


@on_both_devices
@pytest.mark.parametrize(
    "step",
    [
        lambda b, *operands: decode(b, *operands, order=[1, 0, 2]),
        lambda b, cache, *rest: (*decode(b, cache, *rest), b.reduce(Combine.MAX, cache, [0, 1, 2])),
        lambda b, *operands: (new := decode(b, *operands)[0], b.add(new, 1)),
    ],
    ids=["layers swap places", "the old whole is read", "the new whole is read"],
)
def test_other_uses_of_a_stack_get_their_values(backend, step):
    check_updates(backend, step, *OPERANDS, state=1)


def extend_and_cut(b, cache, q, k, v, i):
    """Attends to the cache and a row after it, and then writes that row at `i`."""
    keys, values = (b.concat([taken(b, cache, 0, at), row], 1) for at, row in enumerate((k, v)))
    longer = stacked(b, [keys, values], 0)
    old, row = (b.slice_axis(longer, 2, picked) for picked in (range(LENGTH), range(LENGTH, LENGTH + 1)))
    return b.dynamic_update(old, row, {2: i}), attend(b, q, keys, values)


@on_both_devices
def test_a_cache_that_is_extended_and_cut_again_is_never_copied(backend):
    operands = f32[2, 2, LENGTH, 2, 16], *[f32[2, 1, 2, 16]] * 3, np.int32(7)
    check_updates(backend, extend_and_cut, *operands, state=1, calls=2)
    kernels = lower(optimize(replace(build(extend_and_cut, *operands)[0], updates={0: 0}))).kernels
    assert kernels[0].kind == "attention" and written_bytes(kernels) == 3 * 2 * 2 * 16 * 4


@on_both_devices
def test_a_product_reads_an_extended_cache_in_every_way(backend):
    def scores(b, q, cache, row):
        return b.product(q, "bqd", b.concat([cache, row], 1), "bkd", "bqk")

    check(backend, scores, f32[2, 3, 16], f32[2, 40, 16], f32[2, 2, 16], kernels=["product"])
