import numpy as np
import pytest

from test.support.kernels import build, check, on_both_devices
from test.support.numbers import f32
from tfbridge.backends.gpu.codegen.prelude import network
from tfbridge.backends.gpu.devices.interpreter import kernels as interpreted
from tfbridge.backends.gpu.kernel_ir.code import Argument, Code
from tfbridge.backends.gpu.lowering import merge_sort, sorting
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.ir import ArgSort, Gather
from tfbridge.ir.types import DTYPE_BY_NAME, FLOATS
from tfbridge.passes import optimize


def top(count):
    def function(b, x):
        positions = b.emit(ArgSort(count), x)
        return positions, b.emit(Gather(x.rank - 1), x, positions)

    return function


def awkward(shape, name):
    """Many ties, and the values at the ends of the dtype."""
    rng, dtype = np.random.default_rng(0), DTYPE_BY_NAME[name]
    if dtype in FLOATS:
        ends = np.array([np.nan, np.inf, -np.inf, -np.inf, 0.0, -0.0], dtype)
        ordinary = (rng.integers(-40, 40, shape) / 3).astype(dtype)
    else:
        limits = np.iinfo(dtype)
        ends = np.array([limits.min, limits.min, limits.max, 0], dtype)
        ordinary = rng.choice(rng.integers(limits.min, limits.max, 80, dtype), shape)
    x = np.where(rng.random(shape) < 0.02, rng.choice(ends, shape), ordinary)
    x[0, 3:] = ends[2] if dtype in FLOATS else ends[0]
    return x


@pytest.fixture
def small_tiles(monkeypatch):
    """So that short rows take the ways of long ones."""
    monkeypatch.setattr(merge_sort, "LONGEST_TILE", 64)
    monkeypatch.setattr(merge_sort, "MERGED_TILE", 16)
    monkeypatch.setattr(merge_sort, "LEAST_TILE", 16)
    monkeypatch.setattr(merge_sort, "PROBES", 4)
    monkeypatch.setattr(sorting, "SHORT_ROW", 32)


@on_both_devices
@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int8", "uint32", "uint64"])
@pytest.mark.parametrize(("length", "count"), [(50, 50), (30, 3), (301, 10), (150, 30)])
def test_ties_stay_in_order_and_nan_comes_first(backend, dtype, length, count, small_tiles):
    check(backend, top(count), awkward((3, length), dtype), tolerance=0, choices=[0])


@on_both_devices
@pytest.mark.parametrize("length", [1, 2, 65, 128, 200])
def test_runs_are_merged_whatever_the_length(backend, length, small_tiles):
    check(backend, top(length), awkward((2, length), "float32"), tolerance=0, choices=[0])


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("shape", "count"), [((40, 8192), 8192), ((3, 70001), 70001), ((5, 300007), 100), ((9, 8732), 2000)]
)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_long_rows(shape, count, dtype):
    check("GPU", top(count), awkward(shape, dtype), tolerance=0, choices=[0, 1])


def test_a_few_of_a_long_row_cost_about_one_read_of_it():
    x = np.broadcast_to(np.float32(0), (16, 1_000_000))
    kernels = lower(optimize(build(top(100), x)[0])).kernels
    assert sum(kernel.bytes_moved for kernel in kernels) < 1.2 * x.nbytes


def test_a_row_that_fits_a_tile_is_sorted_by_one_kernel():
    check("INTERPRETER", top(64), f32[5, 64], kernels=["sort"], tolerance=0)


@pytest.mark.parametrize(("shape", "warps"), [((2048,), 4), ((4, 512), 4), ((64, 8), 1), ((2,), 1)], ids=str)
def test_the_network_itself_sorts(shape, warps, monkeypatch):
    """The interpreter has NumPy's sort in its place."""
    plain = interpreted.plain_functions(
        network, num_warps=lambda: warps, _bits=lambda count: network._bits.fn(int(count))
    )
    monkeypatch.setitem(interpreted.PRELUDE, "network", plain)
    x = np.random.default_rng(0).integers(-500, 500, shape, "int32")
    size = x.size
    text = f"""def kernel(p0):
    places = p0 + tl.reshape(tl.arange(0, {size}), {list(shape)})
    tl.store(places, network.sort(tl.load(places)))
"""
    expected, code = np.sort(x)[..., ::-1], Code(text, (Argument("p0", "*i32", False),), warps)
    interpreted.InterpretedKernel(code).run(1, (), lambda *_: None, [x.ctypes.data])
    assert np.array_equal(x, expected)
