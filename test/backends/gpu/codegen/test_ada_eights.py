"""Rounding to e4m3 on compute capability 8.9. The chip's own steps are computed here in NumPy."""

import numpy as np

from tfbridge.backends.gpu.codegen.compiler import compile_all
from tfbridge.backends.gpu.codegen.prelude import ada_eights
from tfbridge.backends.gpu.devices.interpreter import kernels
from tfbridge.backends.gpu.kernel_ir.code import E4M3_POINTER, Argument, Code
from tfbridge.ir.types import E4M3, F16, F32


def applying(function, source, result):
    text = (
        "def kernel(x, y):\n"
        "    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)\n"
        f"    tl.store(y + at, eights.{function}(tl.load(x + at)))\n"
    )
    return Code(text, (Argument("x", source, False), Argument("y", result, False)), 4)


def cut_and_rounded(x):
    return (x.view(np.uint32) >> 13 << 13).view(F32).astype(F16).astype(E4M3).astype(F32)


def test_a_number_beside_a_tie_rounds_to_the_nearer_side(monkeypatch):
    halves = np.arange(2**16, dtype=np.uint16).view(F16).astype(F32)
    bits = halves[np.abs(halves) <= 448].view(np.uint32)
    beside = np.concatenate([bits + step for step in (0, 1, 0x1000, 0x1FFF)]).view(F32)
    x = np.resize(np.append(beside, F32.type(np.nan)), 2**18)
    safe = np.empty_like(x)
    monkeypatch.setitem(kernels.PRELUDE, "eights", kernels.plain_functions(ada_eights))
    kernel = kernels.InterpretedKernel(applying("safe_to_cut", "*fp32", "*fp32"))
    kernel.run(x.size // 1024, (), lambda *_: None, [x.ctypes.data, safe.ctypes.data])

    nearest = x.astype(E4M3).astype(F32)
    assert not np.array_equal(cut_and_rounded(x), nearest, equal_nan=True)
    np.testing.assert_array_equal(cut_and_rounded(safe), nearest)
    np.testing.assert_array_equal(safe.astype(E4M3).astype(F32), nearest)  # Later Tritons do not cut.


def test_only_that_chip_prepares_float32():
    cases = {("to_e4m3", "*fp32"): True, ("clipped_e4m3", "*fp32"): True, ("clipped_e4m3", "*fp16"): False}
    for case, prepares in cases.items():
        code = applying(*case, E4M3_POINTER)
        ada, hopper = (compile_all([code], x, as_ptx=True)[code].image for x in (89, 90))
        assert b"satfinite.e4m3x2" in ada
        assert (b", 8191;" in ada, b", 8191;" in hopper) == (prepares, False)
