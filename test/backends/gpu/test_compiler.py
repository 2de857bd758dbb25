"""Generated kernels compile for each generation of chip, without a GPU."""

import ast
import gc
import os
import sys
import time
from dataclasses import replace

import pytest

from test.backends.gpu.test_attention import attend
from test.backends.gpu.test_convolutions import SAME
from test.support.kernels import build
from test.support.numbers import Random, bf16, f16, f32, f64, i64
from tfbridge import stats
from tfbridge.backends.gpu.calls import Code
from tfbridge.backends.gpu.choices.candidates import candidates
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.compiler import Binary, compile_all
from tfbridge.backends.gpu.disk_cache import DiskCache
from tfbridge.backends.gpu.lowering import lower
from tfbridge.errors import BackendError
from tfbridge.ir import Combine, Convolution, Fn, Scan
from tfbridge.ir.types import BOOL, I8
from tfbridge.passes import optimize

SHARED_BYTES = {80: 163 << 10, 90: 227 << 10, 120: 99 << 10}


def default_codes(function, *inputs):
    kernels = lower(optimize(build(function, *inputs)[0])).kernels
    return [next(iter(candidates(kernel, True).values()))(Numbers())[0].call.code for kernel in kernels]


def every_function(b, x, y):
    usable = (fn for fn in Fn if x.dtype in fn.dtypes and fn not in (Fn.SELECT, Fn.COMPLEX))
    return tuple(b.apply(fn, *(x, y)[: fn.arity]) for fn in usable)


def rows(b, x):
    return *(b.reduce(combine, x, [1]) for combine in Combine), b.emit(Scan(Combine.SUM, 0), x)


KINDS = {
    "transpose": (lambda b, x: b.transpose(x, [1, 0]), f32[300, 200]),
    "rows": (rows, f32[40, 3000]),
    "product": (lambda b, x, y: b.product(x, "bkm", y, "bnk", "bmn"), f16[64, 512, 256], f16[64, 256, 512]),
    "convolution": (lambda b, x, w: b.emit(Convolution(SAME), x, w), bf16[8, 56, 56, 64], bf16[3, 3, 64, 64]),
    "attention": (attend, *[f16[4, 512, 16, 128]] * 3),
}


@pytest.mark.parametrize("architecture", SHARED_BYTES)
@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_kernel_compiles(kind, architecture):
    for binary in compile_all(default_codes(*KINDS[kind]), architecture).values():
        assert isinstance(binary, Binary), binary
        assert binary.image.startswith(b"\x7fELF")


@pytest.mark.parametrize(
    "spec", [f16, bf16, f32, f64, i64, Random(I8), Random(BOOL)], ids=lambda s: s.dtype.name
)
def test_every_function_compiles(spec):
    for binary in compile_all(default_codes(every_function, spec[64], spec[64]), 90).values():
        assert isinstance(binary, Binary), binary


def test_a_kernel_is_compiled_once_for_each_chip(tmp_path):
    codes, before = default_codes(*KINDS["transpose"]), stats().kernel_compiles
    first, again = (compile_all(codes, 90, DiskCache(tmp_path)) for _ in range(2))
    assert first == again and stats().kernel_compiles == before + 1
    assert compile_all(codes, 80, DiskCache(tmp_path)) != first


def test_a_failure_is_returned_with_its_cause():
    (failure,) = compile_all([Code("def kernel():\n    tl.arange(0, 3)\n", (), 1)], 90).values()
    assert isinstance(failure, BackendError) and "power of 2" in str(failure)


def test_parallel_compiles_survive_collections_that_switch_threads(monkeypatch):
    def let_another_thread_run(phase, details):
        if sys._getframe(1).f_code is ast.parse.__code__:
            time.sleep(0.01)

    monkeypatch.setattr(os, "sched_getaffinity", lambda process: range(4))
    codes, thresholds = default_codes(*KINDS["rows"]), gc.get_threshold()
    gc.callbacks.append(let_another_thread_run)
    gc.set_threshold(20)
    try:
        results = compile_all([replace(code, warps=warps) for code in codes for warps in (2, 4)], 80)
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(let_another_thread_run)
    assert [result for result in results.values() if not isinstance(result, Binary)] == []
