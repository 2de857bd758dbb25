"""Random bits in kernels: they are recomputed where they are read, a block at a time."""

import math
import re

import numpy as np
import pytest

from test.backends.gpu.codegen.test_attention import softmax
from test.backends.gpu.codegen.test_compiler import codes_of
from test.support.kernels import build, check, dot, on_both_devices
from test.support.numbers import bf16, f32, i64
from tfbridge.backends.gpu.codegen.compiler import compile_all
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.ir import Fn, Philox
from tfbridge.ir.types import I32, I64, U64
from tfbridge.passes import optimize
from tfbridge.translate.ops._philox import Stream, element


def kept(b, x, seed):
    stream = Stream.seeded(b, element(b, seed, 0), element(b, seed, 1))
    return b.apply(Fn.GE, stream.uniform(x.shape, x.dtype), 0.1)


def dropout(b, x, seed):
    return b.select(kept(b, x, seed), x, 0)


@on_both_devices
def test_every_operand_may_vary(backend):
    rng = np.random.default_rng(0)
    stream = rng.integers(0, 2**64, (3, 40), U64)
    stream[1, :20] = 2**64 - 1
    block, word = rng.integers(0, 2**40, 40, I64), rng.integers(0, 4, 40, I32)
    check(backend, lambda b, *operands: b.emit(Philox(), *operands), *stream, block, word)


@on_both_devices
def test_dropout_joins_a_product(backend):
    def dropped(b, x, w, seed):
        return dropout(b, dot(b, x, w), seed)

    check(backend, dropped, f32[33, 16], f32[16, 18], i64[2], kernels=["reduction", "product"])


def test_a_mask_that_two_kernels_read_is_not_stored():
    def twice(b, x, w, seed):
        mask = kept(b, x, seed)
        return b.select(mask, dot(b, b.select(mask, x, 0), w), 0)

    kernels = lower(optimize(build(twice, f32[256, 256], f32[256, 256], i64[2])[0])).kernels
    stored = [store.buffer.type.dtype.name for kernel in kernels for store in kernel.stores]
    assert stored == ["uint64", "float32", "float32"]


@pytest.mark.parametrize(
    "case",
    [(dropout, f32[1001, 777]), (lambda b, x, seed: softmax(b, dropout(b, x, seed), 1), bf16[8192, 768])],
    ids=["pointwise", "reduction"],
)
def test_four_neighbours_share_one_block(case):
    code = codes_of(*case, i64[2])[-1]
    tile = math.prod(map(int, re.findall(r"arange\(0, (\d+)", code.text)))
    blocks_in_a_thread, products_in_a_block = tile // (32 * code.warps) // 4, 20
    ptx = compile_all([code], 90, as_ptx=True)[code].image
    assert 0 < ptx.count(b"mul.hi.u32") <= blocks_in_a_thread * products_in_a_block
