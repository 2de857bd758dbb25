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
from tfbridge.errors import BackendError, OutOfMemoryError
from tfbridge.ir import Fn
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
    model, _ = perceptron(backend=backend)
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
    model, reference = perceptron(width=32, depth=2, backend=backend)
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
