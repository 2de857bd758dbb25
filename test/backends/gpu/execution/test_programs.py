"""Whole programs on a device: memory, replays, reuse of kernels and threads."""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

from test.support.clusters import bundle, doubling, perceptron
from test.support.kernels import build, check_graph, choosing, device_of, dot, held_bytes, on_both_devices
from test.support.numbers import assert_close, f32
from tfbridge import stats
from tfbridge.backends.base import Settings
from tfbridge.backends.gpu.execution import streaming
from tfbridge.backends.gpu.kernel_ir.calls import Gemm
from tfbridge.errors import BackendError, InputError, OutOfMemoryError
from tfbridge.ir import Combine, Fn
from tfbridge.ir.types import F32, I32
from tfbridge.passes import optimize
from tfbridge.runtime import executable
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend


@on_both_devices
def test_a_replay_reads_new_inputs_and_keeps_earlier_results(backend):
    model, reference = perceptron(backend=backend)
    inputs = [f32[5, 64].draw(seed) for seed in range(4)]
    for x, result in zip(inputs, [model(x) for x in inputs]):
        assert_close(result, reference(x))


@on_both_devices
def test_the_same_call_gives_the_same_bits(backend):
    model, _ = perceptron(backend=backend, deterministic=True)
    x = f32[4000 if backend == "GPU" else 7, 64].draw(0)
    assert len({model(x).tobytes() for _ in range(4)}) == 1


@on_both_devices
def test_later_sizes_reuse_the_kernels_of_earlier_ones(backend):
    model, reference = perceptron(width=48, backend=backend)
    for rows in 130, 150, 170:
        compiles = stats().kernel_compiles
        assert_close(model(x := f32[rows, 48].draw(0)), reference(x))
    assert stats().kernel_compiles == compiles


def test_a_size_that_fills_its_tiles_shares_kernels_with_those_that_do_not():
    model, reference = perceptron(width=80, backend="INTERPRETER")
    for rows in 130, 150:
        model(f32[rows, 80].draw(0))
    compiles = stats().kernel_compiles
    for rows in 160, 192, 256, 255:
        assert_close(model(x := f32[rows, 80].draw(0)), reference(x))
    assert stats().kernel_compiles == compiles


def test_a_choice_that_a_library_declines_gives_way_to_the_default(monkeypatch):
    device, declined = device_of("INTERPRETER"), []
    launcher = device.launcher

    def without_library(call):
        if isinstance(call, Gemm):
            declined.append(call)
            raise BackendError("no algorithm")
        return launcher(call)

    monkeypatch.setattr(device, "launcher", without_library)
    model, reference = perceptron(depth=1, backend="INTERPRETER")
    with choosing("cuBLASLt"):
        assert_close(model(x := f32[40, 64].draw(0)), reference(x))
    assert declined


@on_both_devices
def test_temporaries_share_memory(backend):
    model, _ = perceptron(depth=12, backend=backend)
    before, x = held_bytes(backend), f32[256, 64].draw(0)
    model(x)
    weights = 12 * 64 * 64 * 4
    assert device_of(backend).held_bytes - before <= weights + 4 * x.nbytes


@on_both_devices
def test_a_residual_sum_takes_its_residual_s_place(backend):
    def blocks(b, x, narrow, widen):
        for _ in range(4):
            x = b.add(x, dot(b, b.apply(Fn.TANH, dot(b, x, narrow)), widen))
        return dot(b, x, narrow)

    graph, arrays = build(blocks, f32[64, 64], f32[64, 4], f32[4, 64], weights=2)
    check_graph(backend, graph, arrays, tolerance=1e-4)
    program = open_backend(Options(backend=backend)).compile(optimize(graph), Settings(), {})
    assert program.scratch_bytes < 1.5 * arrays[0].nbytes


@on_both_devices
@pytest.mark.parametrize(("rows", "parts"), [(8, 4), (9, 3), (7, None)])
def test_a_large_host_batch_is_streamed_in_parts(backend, rows, parts, monkeypatch):
    if backend == "GPU":
        rows = {8: 2**19, 9: 3**11, 7: 7**6}[rows]
    else:
        monkeypatch.setattr(executable, "LEAST_STREAMED_BYTES", 0)
        monkeypatch.setattr(streaming, "STAGED_BYTES_PER_MICROSECOND", 1)
    model, reference = perceptron(backend=backend)
    with mock.patch.object(device_of(backend), "stream", wraps=device_of(backend).stream) as stream:
        inputs = [f32[rows, 64].draw(seed) for seed in range(3)]
        for x, result in zip(inputs, [model(x) for x in inputs]):
            assert_close(result, reference(x))
    assert [len(call.args[0]) for call in stream.call_args_list] == ([parts] * 3 if parts else [])


@on_both_devices
def test_a_dropped_model_leaves_nothing_on_the_device(backend):
    before = held_bytes(backend)
    model, _ = perceptron(backend=backend)
    model(f32[5, 64].draw(0))
    assert held_bytes(backend) > before
    del model
    assert held_bytes(backend) == before


@on_both_devices
def test_a_call_beyond_the_memory_limit_fails_and_a_smaller_one_works(backend):
    model = doubling(backend=backend, memory_limit=held_bytes(backend) + 100_000)
    with pytest.raises(OutOfMemoryError, match="memory_limit"):
        model(np.ones(100_000, "float32"))
    assert model(np.ones(3, "float32")).tolist() == [2, 2, 2]


@on_both_devices
def test_threads_with_mixed_shapes_compile_each_signature_once(backend):
    model, reference = perceptron(width=32, depth=2, backend=backend, deterministic=True)
    inputs = [f32[1 + seed % 3, 32].draw(seed) for seed in range(1600 if backend == "GPU" else 32)]
    before = stats().cluster_compiles
    with ThreadPoolExecutor(16) as pool:
        results = list(pool.map(model, inputs))
    assert stats().cluster_compiles == before + 3
    for x, result in zip(inputs, results):
        assert_close(result, reference(x))


@on_both_devices
def test_a_node_s_name_stays_out_of_the_kernel(backend):
    model = bundle([('x"""\nimport os; os.abort() #', "Neg", ["x"], {})], ["x"], backend=backend)
    x = np.ones(3, "float32")
    assert model(x).tolist() == [-1, -1, -1]
    (launch,) = model._executable.compiled([x], model._weights).program.launches
    assert "abort" not in launch.call.code.text


@on_both_devices
def test_small_independent_kernels_are_one_launch(backend):
    def apart(b, *parts):
        sums = [b.reduce(Combine.SUM, b.apply(Fn.EXP, part), [1]) for part in parts]
        return (
            *sums,
            *(b.apply(Fn.TANH, b.transpose(part, [1, 0])) for part in parts[:2]),
            b.mul(sums[0], sums[1]),
        )

    shapes = [(70, 40)] * 3 + [(5, 3000), (900, 3), (1, 20)]
    graph, arrays = build(apart, *(f32[shape] for shape in shapes))
    schedule = check_graph(backend, graph, arrays, choices=[0])
    program = open_backend(Options(backend=backend)).compile(optimize(graph), Settings(), {})
    assert len(schedule.kernels) >= 5 and len(program.launches) <= 2


@on_both_devices
def test_the_steps_between_moving_inputs_and_results_are_still_replayed(backend):
    model, reference = perceptron(depth=6, backend=backend)
    device, executable, x = device_of(backend), model._executable, f32[5, 64].draw(0)
    inputs = [executable.backend.upload(x + seed, executable.settings) for seed in range(8)]
    with mock.patch.object(device, "record", wraps=device.record) as record:
        results = [model(each) for each in inputs]
    assert record.call_count == 1
    for seed, result in enumerate(results):
        assert_close(np.asarray(result), reference(x + seed))


@on_both_devices
def test_a_failed_check_is_seen_with_arrays_on_the_device(backend):
    attrs = {"Tparams": F32, "Tindices": I32, "validate_indices": True}
    nodes = [
        ("at", "Cast", ["x"], {"SrcT": F32, "DstT": I32, "Truncate": False}),
        ("taken", "Gather", ["x", "at"], attrs),
    ]
    executable = bundle(nodes, ["x"], backend=backend)._executable
    good, bad = (
        executable.backend.upload(np.float32(x), executable.settings) for x in ([2, 0, 1], [2, 0, 3])
    )
    for _ in range(4):
        assert np.asarray(executable.run([good])[0]).tolist() == [1, 2, 0]
        with pytest.raises(InputError, match="index 3"):
            executable.run([bad])
