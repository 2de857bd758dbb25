"""Calls with host arrays, with GPU arrays, and from many threads."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cuda.bindings import driver as cu

from test.support.clusters import doubling, perceptron
from test.support.numbers import assert_close, f32
from test.support.stand_in import control
from tfbridge.backends.gpu.devices import dlpack
from tfbridge.backends.gpu.devices.base import Part
from tfbridge.backends.gpu.devices.cuda.driver import check
from tfbridge.errors import InputError
from tfbridge.ir import TensorType
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

X = np.arange(4, dtype="float32")


def uploaded(array, device):
    executable = doubling(device=device)._executable
    return executable.backend.upload(array, executable.settings)


class LikeTensorFlow:
    """A GPU tensor that refuses a stream, and that a stream of its library's may still be writing."""

    def __init__(self, array, gpu, claimed_gpu):
        self._resident, self._place = uploaded(np.zeros_like(array), gpu), (dlpack.CUDA, claimed_gpu)
        with control.context_of(gpu):
            check(cu.cuCtxSynchronize())
            stream = check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))
            check(cu.cuMemcpyHtoDAsync(self._resident.address, array.ctypes.data, array.nbytes, stream))

    def __dlpack_device__(self):
        return self._place

    def __dlpack__(self, *, stream=None):
        if stream is not None:
            raise RuntimeError("no stream is supported")
        return dlpack.describe(
            self._resident.address, TensorType.of(self._resident), self._place, self._resident
        )


def test_a_repeated_call_is_replayed_from_a_graph():
    model, reference = perceptron(device=1)
    replays = control.calls("cuGraphLaunch")
    for seed in range(3):
        assert_close(model(x := f32[8, 64].draw(seed)), reference(x))
    assert control.calls("cuGraphLaunch") >= replays + 1


def test_threads_share_two_gpus_and_keep_their_own_contexts():
    models = {gpu: perceptron(device=gpu) for gpu in (1, 2)}

    def work(seed):
        model, reference = models[1 + seed % 2]
        with control.context_of(1 + seed // 2 % 2) as context:
            assert_close(model(x := f32[8, 64].draw(seed)), reference(x))
            assert control.current_context() == context

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(12)))


def test_finalisers_work_in_their_own_context_and_restore_the_caller_s(monkeypatch):
    monkeypatch.setattr("tfbridge.backends.gpu.devices.cuda.pool.MOST_SPARES", 8)
    model, _ = perceptron(device=1)
    for _ in range(3):
        model(f32[8, 64].draw(0))
    arrays = [uploaded(X, 1) for _ in range(20)]
    before = control.calls("cuMemFreeAsync"), control.calls("cuGraphExecDestroy")
    with control.context_of(2) as context:
        del model, arrays
        gc.collect()
        assert control.current_context() == context
    assert control.calls("cuMemFreeAsync") > before[0] and control.calls("cuGraphExecDestroy") > before[1]


def test_a_caller_in_the_same_context_costs_no_switch():
    model = doubling(device=1)
    with control.context_of(1):
        switches = control.calls("cuCtxSetCurrent")
        model(X)
        assert control.calls("cuCtxSetCurrent") == switches


@pytest.mark.parametrize("size", [100_000, 1_500_000, 20_000_003])
def test_host_arrays_of_each_size_come_back_whole_and_unlocked(size):
    x = np.arange(size, dtype="int32")
    for given in x, x[::-1]:
        assert np.array_equal(uploaded(given, 1), given)
    assert not control.is_page_locked(x)


def test_parts_are_copied_on_streams_of_their_own():
    device, x = open_backend(Options(device=1)).device, np.arange(1 << 21, dtype="int32")
    with device:
        memory = device.allocate(x.nbytes)
        halves = [(memory.address + n * half.nbytes, half) for n, half in enumerate(np.split(x, 2))]
        parts = [Part([half], lambda: None, hidden=bool(n)) for n, half in enumerate(halves)]
        (result,) = device.stream(parts, [(memory.address, TensorType.of(x))])
    assert np.array_equal(result, x) and not control.is_page_locked(x)


def test_a_tensor_that_refuses_a_stream_is_waited_for():
    model, tensor = doubling(device=1), LikeTensorFlow(X, 1, 1)
    waits = control.calls("cuCtxSynchronize")
    result = model(tensor)
    assert control.calls("cuCtxSynchronize") == waits + 1
    del tensor
    assert np.asarray(result).tolist() == [0, 2, 4, 6]


def test_a_tensor_whose_library_numbers_the_gpus_otherwise_is_refused():
    tensor = LikeTensorFlow(X, 2, 1)
    with pytest.raises(InputError, match="CUDA_VISIBLE_DEVICES"):
        doubling(device=1)(tensor)
    with control.context_of(2):
        check(cu.cuCtxSynchronize())


def test_a_result_is_finished_before_it_leaves_as_a_bare_capsule():
    result = doubling(device=1)(uploaded(X, 1))
    busy = control.busy_streams()
    result.__dlpack__(stream=dlpack.DEFAULT_STREAM)
    assert control.busy_streams() == busy
    result.__dlpack__()
    assert control.busy_streams() == busy - 1
