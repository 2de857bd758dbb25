"""The encapsulate kernel: data in and out, errors, falling back, and threads."""

import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.bridge import ON_CPU, counted, warnings_in
from test.support.numbers import TOLERANCES, Random, assert_close, draw, f32
from tfbridge.errors import BackendError, NotProfitable, OutOfMemoryError
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

A, B = draw([f32[3, 4], f32[4, 5]])
_numbers = itertools.count()


def new_product(**options):
    """A function with a weight, whose cluster no other test has compiled."""
    weight, name = tf.Variable(B), f"product{next(_numbers)}"
    return tfbridge.function(
        lambda x: tf.matmul(x, weight, name=name), [tf.TensorSpec(None)], backend="CPU", **options
    )


def fail_with(monkeypatch, error):
    def run(*args):
        raise error

    monkeypatch.setattr(Executable, "run", run)


def test_every_dtype_and_odd_shape_crosses_both_ways():
    dtypes = [*TOLERANCES, *map(np.dtype, ["bool", "int8", "uint8", "int16", "int32", "int64"])]
    arrays = draw([Random(dtype)[shape] for dtype in dtypes for shape in [(2, 3), (0, 2)]] + [f32[70, 90]])
    fn = tfbridge.function(lambda xs, s: ([tf.transpose(x) for x in xs], s + s), backend="CPU", strict=True)
    with counted() as added:
        results, scalar = fn(list(map(tf.constant, arrays)), tf.constant(1.5))
    assert added.cluster_runs > 0 and scalar.shape == () and scalar == 3
    for result, array in zip(results, arrays):
        assert_close(result, array.T, tolerance=0)


def test_inputs_and_aligned_results_are_not_copied(monkeypatch):
    seen = {}

    def run(self, inputs, weights):
        memory = np.ones(128 * 128 + 16, np.float32)
        result = memory[-memory.ctypes.data % 64 // 4 :][: 128 * 128].reshape(128, 128)
        seen.update(input=inputs[0].ctypes.data, result=result.ctypes.data, memory=weakref.ref(memory))
        return [result]

    monkeypatch.setattr(Executable, "run", run)
    x, fn = tf.ones([128, 128]), tfbridge.function(lambda x: x @ x, backend="CPU")
    y = fn(x)
    assert [np.asarray(memoryview(t)).ctypes.data for t in (x, y)] == [seen["input"], seen["result"]]
    memory = seen["memory"]
    fn(x)
    assert memory() is not None
    del y
    fn(x)
    assert memory() is None


def test_a_shape_error_is_invalid_argument_and_the_next_call_works():
    fn = new_product()
    with counted(cluster_runs=1):
        with pytest.raises(tf.errors.InvalidArgumentError, match=r"(?s)product\d+.*\[4,3\] \(rank 2\)"):
            fn(A.T)
        assert_close(fn(A), A @ B)


def test_an_assert_that_feeds_nothing_still_fires():
    @tfbridge.function(backend="CPU")
    def fn(x):
        tf.debugging.Assert(tf.reduce_all(x @ B < 100), ["too large"])

    with counted(cluster_runs=1):
        fn(A)
    with counted(), pytest.raises(tf.errors.InvalidArgumentError, match="too large"):
        fn(1000 * A)


@pytest.mark.parametrize("error", [BackendError("no compiler"), OutOfMemoryError("full"), KeyError("a bug")])
def test_a_fault_falls_back_with_one_warning(error, monkeypatch, caplog):
    fn = new_product()
    with monkeypatch.context() as patch, counted(cluster_runs=0, runtime_fallbacks=3):
        fail_with(patch, error)
        assert_close(fn(A), A @ B)
        with pytest.raises(tf.errors.InvalidArgumentError, match="Matrix size-incompatible"):
            fn(A.T)
        assert_close(fn(A[:0]), A[:0] @ B)
    assert len(warnings_in(caplog, error.args[0])) == 1
    with counted(cluster_runs=1):
        fn(A)


def test_results_of_the_wrong_type_never_reach_tensorflow(monkeypatch):
    monkeypatch.setattr(Executable, "run", lambda *args: [np.zeros((3, 5), np.int8)])
    with counted(runtime_fallbacks=1):
        assert_close(new_product()(A), A @ B)


@pytest.mark.parametrize(
    ("error", "raised"),
    [(OutOfMemoryError("full"), "ResourceExhaustedError"), (KeyError("a bug"), "InternalError")],
)
def test_strict_raises_in_place_of_falling_back(error, raised, monkeypatch):
    fail_with(monkeypatch, error)
    with counted(), pytest.raises(getattr(tf.errors, raised), match=error.args[0]):
        new_product(strict=True)(A)


def test_an_unprofitable_call_goes_to_tensorflow_quietly(monkeypatch, caplog):
    fail_with(monkeypatch, NotProfitable("too small"))
    with counted(cluster_runs=0):
        assert_close(new_product(strict=True, offload="profitable")(A), A @ B)
    assert not warnings_in(caplog, "tfbridge")


def test_a_fault_while_rewriting_leaves_the_graph_to_tensorflow(monkeypatch, caplog):
    monkeypatch.setattr("tfbridge.bridge.api.plugin.rewrite_graph", lambda *args, **kwargs: 1 / 0)
    with counted(cluster_runs=0, runtime_fallbacks=2):  # Grappler comes twice.
        assert_close(new_product()(A), A @ B)
    assert len(warnings_in(caplog, "ZeroDivisionError")) == 1
    with pytest.raises(tf.errors.OpError, match="ZeroDivisionError"):
        new_product(strict=True)(A)


def test_tf32_follows_tensorflows_switch(monkeypatch):
    switch, seen, run = tf.config.experimental, [], Executable.run
    monkeypatch.setattr(
        Executable, "run", lambda self, *args: seen.append(self.settings.tf32) or run(self, *args)
    )
    fn, was_on = new_product(), switch.tensor_float_32_execution_enabled()
    for allowed in (True, False, was_on):
        switch.enable_tensor_float_32_execution(allowed)
        fn(A)
    assert seen == [True, False, was_on]


def test_op_determinism_makes_calls_wait_for_tuning(monkeypatch):
    from tensorflow.python.framework.config import disable_op_determinism

    seen, run, fn = [], Executable.run, new_product()
    monkeypatch.setattr(
        Executable, "run", lambda self, *args: seen.append(self.options.deterministic) or run(self, *args)
    )
    fn(A)
    tf.config.experimental.enable_op_determinism()
    try:
        fn(A)
    finally:
        disable_op_determinism()
    assert seen == [False, True]


def test_sixteen_threads_with_mixed_shapes_compile_once_per_range():
    fn = new_product()

    def work(seed):
        for rows in np.random.default_rng(seed).permutation(20) % 4 + 1:
            x = f32[int(rows), 4].draw(seed)
            assert_close(fn(x), x @ B)

    with counted(cluster_runs=16 * 20, weight_uploads=1) as added, ThreadPoolExecutor(16) as pool:
        list(pool.map(work, range(16)))
    assert added.cluster_compiles in (2, 3)


def test_switching_and_updating_while_other_threads_run():
    weight = tf.Variable(np.eye(4, dtype=np.float32))
    fn = tf.function(lambda x: x @ weight)

    def work(_):
        for _ in range(40):
            y = fn(A).numpy()
            assert_close(y, A * np.round(y[0, 0] / A[0, 0]))

    with counted() as added, ThreadPoolExecutor(4) as pool:
        results = pool.map(work, range(4))
        for step in range(1, 12):
            tfbridge.enable(**ON_CPU) if step % 2 else tfbridge.disable()
            weight.assign(step * np.eye(4, dtype=np.float32))
            assert_close(fn(A), step * A)
        list(results)
    assert added.cluster_runs > 0


def test_a_call_beyond_the_memory_limit_falls_back_and_a_smaller_one_does_not(caplog):
    pytest.importorskip("triton")
    held = open_backend(Options(backend="INTERPRETER")).device.held_bytes
    options = {"backend": "INTERPRETER", "memory_limit": held + 100_000}
    large = f32[held // 4 + 50_000].draw(0)
    fn = tfbridge.function(lambda x: x * x, [tf.TensorSpec([None])], **options)
    with counted(cluster_runs=0, runtime_fallbacks=2):
        for _ in range(2):
            assert_close(fn(large), large * large)
    assert len(warnings_in(caplog, "memory_limit")) == 1
    with counted(cluster_runs=1):
        assert_close(fn(large[:8]), large[:8] * large[:8])
    with pytest.raises(tf.errors.ResourceExhaustedError, match="memory_limit"):
        tfbridge.function(lambda x: x * x, strict=True, **options)(large)


def test_an_index_out_of_range_is_the_users_error_and_no_fallback():
    table = tf.Variable(B)
    fn = tfbridge.function(lambda ids: tf.gather(table, ids) * 2, backend="CPU")
    with counted(cluster_runs=1):
        for wrong in (4, -1):
            with pytest.raises(tf.errors.InvalidArgumentError, match=str(wrong)):
                fn(tf.constant([0, wrong]))
        assert_close(fn(tf.constant([0, 3])), B[[0, 3]] * 2)
