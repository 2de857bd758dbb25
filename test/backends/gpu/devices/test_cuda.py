"""What only a real GPU shows. PyTorch and JAX stand in for a caller's own library."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from unittest import mock

import numpy as np
import pytest

from test.support.clusters import PLAIN, bundle, constant, doubling, perceptron
from test.support.kernels import device_of
from test.support.numbers import assert_close, f32
from tfbridge import stats, wait_for_tuning
from tfbridge.errors import OutOfMemoryError
from tfbridge.ir.types import BF16, C64, F16, I8, I32

pytestmark = pytest.mark.gpu


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.parametrize("dtype", [F16, BF16, C64, I32], ids=str)
def test_gpu_arrays_come_and_go_without_a_copy(torch, dtype):
    x = torch.arange(12, device="cuda").reshape(3, 4).to(getattr(torch, dtype.name))
    before = stats()
    result = doubling(dtype, backend="GPU")(x)
    taken = torch.from_dlpack(result)
    assert taken.data_ptr() == result.address and torch.equal(taken, x + x)
    assert (stats().bytes_to_device, stats().bytes_to_host) == (before.bytes_to_device, before.bytes_to_host)


def test_jax_arrays(monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jnp = pytest.importorskip("jax.numpy")
    assert jnp.from_dlpack(doubling(backend="GPU")(jnp.arange(4.0))).tolist() == [0, 2, 4, 6]


def test_a_result_can_be_the_next_input(torch):
    model = doubling(backend="GPU")
    assert np.asarray(model(model(torch.ones(2, device="cuda")))).tolist() == [4, 4]


VIEWS = {
    "misaligned": lambda x: x.reshape(-1)[1:],
    "transposed": lambda x: x.T,
    "stepped": lambda x: x[1::2, 3::3],
    "broadcast": lambda x: x[0].expand(5, -1),
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("view", VIEWS)
def test_any_view_is_an_input(torch, view):
    x = VIEWS[view](torch.randn(40, 50, device="cuda"))
    assert np.array_equal(np.asarray(doubling(backend="GPU")(x)), (x + x).cpu().numpy())


def test_a_caller_s_own_stream_is_waited_for_and_made_to_wait(torch):
    model, stream = doubling(backend="GPU"), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        for number in range(4):
            x = torch.zeros(1 << 26, device="cuda")
            torch.cuda._sleep(20_000_000)
            x += number
            assert torch.from_dlpack(model(x)).eq(2 * number).all().item()


def test_more_than_two_billion_elements(torch):
    nodes = [constant("perm", [1, 0]), ("turned", "Transpose", ["x", "perm"], {"Tperm": I32})]
    x = torch.randint(-128, 128, (2**16, 2**15 + 64), dtype=torch.int8, device="cuda")
    assert torch.equal(torch.from_dlpack(bundle(nodes, ["x"], dtype=I8, backend="GPU")(x)), x.T)


def test_host_arrays_larger_than_the_staging_memory():
    x = np.arange(40_000_003, dtype="int32")
    model = doubling(I32, backend="GPU")
    # The later results are beyond what is lent of page-locked memory.
    for result in [model(x) for _ in range(4)]:
        assert np.array_equal(result, x + x)


def read_only_file(x, folder):
    np.save(folder / "x.npy", x)
    return np.asarray(np.load(folder / "x.npy", mmap_mode="r"))


HOST_ARRAYS = {
    "off a page's edge": lambda x, _: x[3:-5],
    "stepped": lambda x, _: x[::2],
    "read-only": read_only_file,
    "locked already": lambda x, _: doubling(I32, backend="GPU")(x),
}


@pytest.mark.parametrize("size", [1_500_000, 2**23 + 8], ids=["whole", "streamed"])
@pytest.mark.parametrize("kind", HOST_ARRAYS)
def test_a_large_host_array_may_lie_anywhere(kind, size, tmp_path):
    x, model = HOST_ARRAYS[kind](np.arange(size, dtype="int32"), tmp_path), doubling(I32, backend="GPU")
    for _ in range(2):
        assert np.array_equal(model(x), x + x)


def test_parts_whose_copies_hide_behind_a_long_computation():
    model, reference = perceptron(width=2048, backend="GPU")
    x, device = f32[4096, 2048].draw(0), device_of("GPU")
    with mock.patch.object(device, "target", replace(device.target, operations_per_microsecond=1)):
        assert_close(model(x), reference(x))
    assert_close(model(x[::-1]), reference(x)[::-1])


def test_an_uploaded_array_is_the_caller_s_again_at_once(torch):
    x, executable = np.ones(2**24, "float32"), doubling(backend="GPU")._executable
    resident = executable.backend.upload(x, executable.settings)
    x[::-1] = 0
    assert np.asarray(resident).all() and not torch.from_numpy(x[2**20 :]).is_pinned()


def test_a_full_gpu_is_an_error_and_the_next_call_works():
    model = bundle([("table", "AddV2", ["x", "y"], {})], ["x", "y"], backend="GPU")
    x = np.ones(2**20, "float32")
    with pytest.raises(OutOfMemoryError):
        model(x[:, None], x[None, : 2**18])
    assert model(x[:2], x[:2]).tolist() == [2, 2]


def test_a_tuned_program_is_right():
    model, reference = perceptron(width=512, backend="GPU")
    assert_close(model(x := f32[2048, 512].draw(0)), reference(x))
    wait_for_tuning()
    assert_close(model(x), reference(x))


def on_a_new_thread(call):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def test_a_thread_without_a_context_is_left_without_one():
    from cuda.bindings import driver as cu

    (model, reference), x = perceptron(width=512, backend="GPU"), f32[2048, 512].draw(0)

    def calls():
        for _ in range(3):
            assert_close(model(x), reference(x))
        return int(cu.cuCtxGetCurrent()[1])

    assert on_a_new_thread(calls) == 0


@pytest.mark.parametrize("kind", ["product", "convolution"])
def test_captures_that_another_thread_breaks_cost_only_speed(kind, monkeypatch):
    from cuda.bindings import driver as cu

    window = {"strides": (1,) * 4, "dilations": (1,) * 4, "padding": "VALID", "explicit_paddings": ()}
    op, attributes, x, w = {
        "product": ("MatMul", PLAIN, f32[1024, 328].draw(0), f32[328, 328].draw(1) / 32),
        "convolution": (
            "Conv2D",
            window | {"data_format": "NHWC"},
            f32[4, 30, 30, 40].draw(0),
            f32[3, 3, 40, 40].draw(1) / 32,
        ),
    }[kind]
    nodes = [(f"y{n + 1}", op, [f"y{n}", "w"], attributes) for n in range(3)]
    model, reference = (bundle(nodes, ["y0"], {"w": w}, backend=name) for name in ("GPU", "CPU"))
    device, waits = model._executable.backend.device, []

    def wait_for_the_gpu():
        cu.cuCtxSetCurrent(device._context)
        waits.append(cu.cuCtxSynchronize())

    def begin_and_break(*arguments, begin=cu.cuStreamBeginCapture):
        begun = begin(*arguments)
        on_a_new_thread(wait_for_the_gpu)
        return begun

    with monkeypatch.context() as patch:
        patch.setattr(cu, "cuStreamBeginCapture", begin_and_break)
        for _ in range(3):
            assert_close(model(x), reference(x))
    assert any(status != cu.CUresult.CUDA_SUCCESS for (status,) in waits)
    for _ in range(3):
        assert_close(model(x[:2]), reference(x[:2]))


def test_a_tensor_that_refuses_a_stream_is_waited_for(torch):
    class Refusing:
        def __dlpack_device__(self):
            return x.__dlpack_device__()

        def __dlpack__(self, *, stream=None):
            if stream is not None:
                raise RuntimeError("no stream is supported")
            return torch.utils.dlpack.to_dlpack(x)

    model = doubling(backend="GPU")
    for number in range(3):
        with torch.cuda.stream(torch.cuda.Stream()):
            x = torch.zeros(1 << 20, device="cuda")
            torch.cuda._sleep(20_000_000)
            x += number
        assert (np.asarray(model(Refusing())) == 2 * number).all()


PROLOGUE = """
import os
import numpy as np
from test.support.clusters import doubling
from tfbridge.errors import BackendError
model, x = doubling(backend="GPU"), np.ones(3, "float32")
model(x)
def attempt(x):
    try:
        np.asarray(model(x))
    except BackendError as error:
        print(error, flush=True)
"""


def output_of(program):
    return subprocess.check_output([sys.executable, "-c", PROLOGUE + program], text=True, timeout=120)


def test_a_forked_child_is_told_why_it_cannot_use_the_gpu():
    output = output_of("if not os.fork():\n    attempt(x)\n    os._exit(0)\nos.wait()\nprint(model(x))")
    assert "forked" in output and "[2. 2. 2.]" in output


def test_after_a_fatal_error_the_gpu_is_left_alone():
    program = """
freed = model._executable.backend.upload(x, model._executable.settings)
freed.address = 256
attempt(freed)
attempt(x)
"""
    assert output_of(program).count("no longer uses the GPU") == 2
