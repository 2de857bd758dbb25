"""Programs with loops and branches."""

import signal
import threading
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from test.support.control import branch, loop, random_nest
from test.support.kernels import build, device_of, dot, held_bytes, on_both_devices
from test.support.numbers import assert_close, c64, draw, f32
from tfbridge.backends.base import Settings, WeightSet, arranged
from tfbridge.backends.gpu.execution import outlined
from tfbridge.backends.gpu.execution.profiling import profile
from tfbridge.ir import Combine, Fn, evaluate
from tfbridge.ir.types import F32, I32
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend


def compiled(name, graph, arrays, **settings):
    """The program, and a function that runs it on the given inputs."""
    backend, settings = open_backend(Options(backend=name)), Settings(**settings)
    program = backend.compile(graph, settings, {})
    plain = [backend.upload(array, settings) for array in arrays[len(graph.inputs) :]]
    weights = WeightSet(arranged(plain[i], arrangement, settings) for i, arrangement in program.reads)
    return program, lambda *inputs: program.run(inputs, weights, to_host=True)


def check_calls(backend, graph, arrays, calls=1):
    (program, run), count = compiled(backend, graph, arrays), len(graph.inputs)
    expected = evaluate(graph, arrays[:count], arrays[count:])
    for _ in range(calls if backend == "INTERPRETER" else 3):
        for result, wanted in zip(run(*arrays[:count]), expected, strict=True):
            assert_close(result, wanted)
    return program


def body_kernels(program):
    return [k for at in sorted(program.outline.repeated) for k in program.programs[at].kernel_of_launch]


def recurrence(b, inputs, length, matrix):
    """Row i of the result is the state after input i."""

    def body(b, i, state, rows, inputs, length, matrix):
        x = b.reshape(b.dynamic_slice(inputs, {0: i}, (1, *state.shape)), state.shape)
        state, following = b.apply(Fn.TANH, b.add(dot(b, state, matrix), x)), b.add(i, 1)
        rows = b.dynamic_update(rows, b.reshape(state, (1, *state.shape)), {0: i})
        return following, state, rows, b.apply(Fn.LT, following, length)

    zero = b.constant(0, I32)
    first = [zero, b.full(inputs.shape[1:], 0, F32), b.full(inputs.shape, 0, F32)]
    return tuple(loop(b, body, first, [inputs, length], [matrix], starts=b.apply(Fn.LT, zero, length)))


def halving(b, x, floor):
    """Halves x until its largest element is below the floor."""

    def body(b, turns, x, floor):
        x = b.mul(x, 0.5)
        return b.add(turns, 1), x, b.apply(Fn.GE, b.reduce(Combine.MAX, x, [0], keep_dims=False), floor)

    return tuple(loop(b, body, [b.constant(0, I32), x], [floor]))


@on_both_devices
@pytest.mark.parametrize("length", [0, 1, 6, 11])
def test_a_recurrence_of_any_length_writes_one_row_a_turn(backend, length):
    graph, arrays = build(recurrence, f32[50, 2, 4], np.int32(length), f32[4, 4], weights=1)
    kernels = body_kernels(check_calls(backend, graph, arrays, calls=2))
    assert len(kernels) <= 2 and sum(kernel.bytes_moved for kernel in kernels) < arrays[0].nbytes / 4


def test_the_host_waits_for_no_turn_of_a_loop_that_it_can_count():
    graph, arrays = build(recurrence, f32[50, 2, 4], np.int32(11), f32[4, 4], weights=1)
    (_, run), device = compiled("INTERPRETER", graph, arrays), device_of("INTERPRETER")
    with mock.patch.object(device, "read", wraps=device.read) as read:
        run(*arrays[:2])
    assert read.call_count == 2  # The length, and the results.


@on_both_devices
@pytest.mark.parametrize("floor", [100, 0.1, 0.05])
def test_a_loop_ends_when_its_data_says_so(backend, floor):
    check_calls(backend, *build(halving, f32[40], np.float32(floor)), calls=2)


@on_both_devices
@pytest.mark.parametrize(
    "following",
    [
        lambda b, i, last: (b.add(i, 3), i),
        lambda b, i, last: (b.mul(i, 2), last),
        lambda b, i, last: (b.add(i, last), i),
        lambda b, i, last: (b.add(i, b.select(b.apply(Fn.LT, i, 9), 1, last)), b.add(last, 1)),
    ],
)
def test_counters_need_not_count_evenly(backend, following):
    def body(b, i, last, total):
        total = b.add(total, b.cast(b.sub(i, last), F32))
        i, last = following(b, i, last)
        return i, last, total, b.apply(Fn.LT, i, 40)

    program = check_calls(
        backend, *build(lambda b, i, x: tuple(loop(b, body, [i, i, x])), np.int32(1), f32[3])
    )
    assert program.batches


@on_both_devices
def test_a_loop_with_known_turns_does_not_ask_whether_to_go_on(backend):
    def body(b, x):
        return b.mul(x, x), b.apply(
            Fn.LT, b.reshape(b.apply(Fn.REAL, b.slice_axis(x, 0, range(1))), ()), 1e30
        )

    graph, arrays = build(lambda b, x: tuple(loop(b, body, [x], turns=3)), c64[5])
    assert_close(compiled(backend, graph, arrays)[1](*arrays)[0], arrays[0] ** 8)


@on_both_devices
@pytest.mark.parametrize("index", [0, 1, -7])
def test_a_branch_patches_a_table_in_place(backend, index):
    def patch(b, table, i):
        return [b.dynamic_update(table, b.full((1, 8), 1, F32), {0: i})]

    def choose(b, table, i):
        return tuple(branch(b, i, [patch, lambda b, table, i: [table]], [b.add(table, 1), i]))

    program = check_calls(backend, *build(choose, f32[100, 8], np.int32(index)))
    (patching,), (keeping,) = program.outline.tasks[-1].branches
    assert [k.bytes_moved for k in program.programs[patching.number].kernel_of_launch] == [8 * 4 + 4]
    assert not program.programs[keeping.number].launches


def test_a_dead_branch_launches_nothing():
    def choose(b, x, i):
        return tuple(branch(b, i, [lambda b, x: [b.add(x, 1)], lambda b, x: [b.mul(x, 2)]], [x]))

    graph, arrays = build(choose, f32[4], np.int32(0))
    program, run = compiled("INTERPRETER", graph, arrays)
    (dead,) = program.outline.tasks[-1].branches[1]
    with mock.patch.object(program.replayers[dead], "launch", side_effect=AssertionError):
        assert_close(run(*arrays)[0], arrays[0] + 1)


@on_both_devices
def test_random_nests(backend, request):
    for seed in range(max(request.config.getoption("seeds") // 6, 1)):
        check_calls(backend, random_nest(seed), draw([f32[4, 3], f32[4, 3], np.int32(seed % 4), f32[4, 3]]))


@on_both_devices
@pytest.mark.parametrize("holds", [True, False])
def test_state_that_a_loop_carries_is_written_only_after_the_verdict(backend, holds):
    def step(b, x, floor):
        turns, x = halving(b, x, floor)
        return x, b.apply(Fn.LT, turns, 100 if holds else 0)

    graph, arrays = build(step, f32[40], np.float32(0.1))
    graph, opened = replace(graph, updates={0: 0}), open_backend(Options(backend=backend))
    state = opened.upload(arrays[0], Settings())
    assert compiled(backend, graph, arrays, ends_in_verdict=True)[1](state, arrays[1]) == [None, holds]
    assert_close(opened.download(state), evaluate(graph, arrays)[0] if holds else arrays[0])


def counting_for_ever(b, x, limit):
    def body(b, i, x, limit):
        return b.add(i, 1), b.add(x, 1), b.apply(Fn.NE, b.add(i, 1), limit)

    return tuple(loop(b, body, [b.constant(0, I32), x], [limit]))


@on_both_devices
@pytest.mark.parametrize(
    ("function", "endless", "short"),
    [(halving, np.float32(-1), np.float32(0.1)), (counting_for_ever, np.int32(0), np.int32(3))],
)
def test_an_endless_loop_lets_others_call_and_ends_with_ctrl_c(
    backend, function, endless, short, monkeypatch
):
    graph, (x, _) = build(function, f32[40], short)
    _, run = compiled(backend, graph, [x, short])
    has_begun, others = threading.Event(), []

    def call_and_interrupt():
        has_begun.wait()
        try:
            others.append(run(x, short))
        finally:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    def after_turns(*arguments, real=outlined.Walk._after_turns):
        has_begun.set()
        real(*arguments)

    monkeypatch.setattr(outlined.Walk, "_after_turns", after_turns)
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    (thread := threading.Thread(target=call_and_interrupt)).start()
    try:
        with pytest.raises(KeyboardInterrupt):
            run(x, endless)
    finally:
        thread.join()
        signal.signal(signal.SIGINT, handler)
    for results in others[0], run(x, short):
        for result, wanted in zip(results, evaluate(graph, [x, short]), strict=True):
            assert_close(result, wanted)


@on_both_devices
def test_a_profile_counts_the_turns(backend):
    def both(b, inputs, length, floor):
        return *recurrence(b, inputs, length, b.full((4, 4), 0.1, F32)), *halving(
            b, b.full([8], 1, F32), floor
        )

    graph, arrays = build(both, f32[9, 2, 4], np.int32(5), np.float32(0.1))
    found = profile(compiled(backend, graph, arrays)[0], arrays, WeightSet())
    assert [each.turns for each in found.loops] == [5, 4]
    assert {each.runs for each in found.launches} == {1, 4, 5}
    assert all(len(each.microseconds) == len(each.program.launches) for each in found.launches)


def filling_in_place(b, rows, limit):
    """Its only carried value is patched, so its turns are all alike."""

    def body(b, rows, limit):
        count = b.cast(b.reduce(Combine.SUM, rows, [0], keep_dims=False), I32)
        return b.dynamic_update(rows, b.full([1], 1, F32), {0: count}), b.apply(
            Fn.LT, b.cast(count, F32), limit
        )

    return tuple(loop(b, body, [b.mul(rows, 0)], [limit]))


@on_both_devices
@pytest.mark.parametrize(
    ("function", "limits"), [(halving, [2**-12, 2**-9, 2**-8]), (filling_in_place, [12, 9, 8])]
)
def test_the_device_soon_repeats_turns_by_itself(backend, function, limits, monkeypatch):
    graph, (x, _) = build(function, f32[40], f32[()])
    (_, run), device = compiled(backend, graph, [x, x[0]]), device_of(backend)
    run(x, np.float32(limits[0]))
    monkeypatch.setattr(device, "await_flag", None)
    for limit in map(np.float32, limits):
        for result, wanted in zip(run(x, limit), evaluate(graph, [x, limit]), strict=True):
            assert_close(result, wanted)


@on_both_devices
def test_a_finished_loop_s_memory_gives_way_to_other_arrays(backend):
    graph, arrays = build(halving, f32[10_000], np.float32(100))
    _, run = compiled(backend, graph, arrays)
    before = held_bytes(backend)
    run(*arrays)
    limit = device_of(backend).held_bytes + arrays[0].nbytes // 2
    assert limit > before + 3 * arrays[0].nbytes
    open_backend(Options(backend=backend)).upload(arrays[0], Settings(memory_limit=limit))
