"""Generated kernels compile for each generation of chip, without a GPU."""

import pytest

from test.backends.gpu.codegen.test_attention import attend, softmax
from test.backends.gpu.codegen.test_attention_gradients import operands, step
from test.backends.gpu.codegen.test_convolutions import SAME
from test.support.kernels import build, dot
from test.support.numbers import Random, bf16, f16, f32, f64, i32, i64
from tfbridge import stats
from tfbridge.backends.gpu.candidates.offers import candidates, default_launch
from tfbridge.backends.gpu.codegen import building
from tfbridge.backends.gpu.codegen.compiler import compile_all
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.disk_cache import DiskCache
from tfbridge.backends.gpu.kernel_ir.calls import Algebra, Launch
from tfbridge.backends.gpu.kernel_ir.code import Binary, Code
from tfbridge.backends.gpu.kernel_ir.kernel import Kind
from tfbridge.backends.gpu.lowering.pipeline import lower
from tfbridge.backends.gpu.native import triton_compiler
from tfbridge.backends.gpu.native.packed_shorts import unpacked
from tfbridge.backends.gpu.target import ASSUMED, TARGETS
from tfbridge.errors import BackendError
from tfbridge.ir import ArgSort, Combine, Convolution, Fn, LowerUpper, Scan, Scatter, Suppress
from tfbridge.ir.types import BOOL, I8, I16
from tfbridge.passes import optimize


def codes_of(function, *inputs, target=ASSUMED, choice=0, tf32=True):
    kernels = lower(optimize(build(function, *inputs)[0]), target).kernels
    steps = [each for k in kernels for each in list(candidates(k, tf32, target).values())[choice](Numbers())]
    calls = [each.call for each in steps if isinstance(each, Launch)]
    return [call.code for call in calls if not isinstance(call, Algebra)]


def every_function(b, x, y):
    usable = (fn for fn in Fn if x.dtype in fn.dtypes and fn not in (Fn.SELECT, Fn.COMPLEX))
    return tuple(b.apply(fn, *(x, y)[: fn.arity]) for fn in usable)


def masked(b, q, k, v, bias, mask):
    return attend(b, q, k, v, before=lambda s: b.select(b.apply(Fn.NE, mask, 0), b.add(s, bias), -1e9))


def scatter(b, x, indices, updates):
    return b.emit(Scatter(Combine.SUM, 0), x, indices, updates)


def best_match(b, queries, documents):
    return b.reduce(Combine.MAX, b.product(queries, "qd", documents, "ntd", "qnt"), [2])


# The hungriest of each kind: wide dtypes, deep heads, full masks and operands that change direction.
KINDS = {
    Kind.POINTWISE: (lambda b, x, y: b.add(b.transpose(x, [1, 0]), y), f64[1024, 1024], f64[1024, 1024]),
    Kind.REDUCTION: (lambda b, x: softmax(b, x, 0), f32[1000, 4096]),
    Kind.SCAN: (lambda b, x: b.emit(Scan(Combine.SUM, 0), x), f64[1000, 512]),
    Kind.SORT: (lambda b, x: b.emit(ArgSort(64), x), f32[4096, 64]),
    Kind.SCATTER: (scatter, f64[500, 64], i64[2000, 64], f64[2000, 64]),
    Kind.SUPPRESSION: (lambda b, *xs: b.emit(Suppress(100), *xs), f32[2, 9000, 4], f32[2, 3, 9000], f32[5]),
    Kind.ROUTINE: (lambda b, x: tuple(b.routine(LowerUpper(x.dtype, *x.shape), x)), f64[64, 32, 32]),
    Kind.PRODUCT: (lambda b, x, y: b.product(x, "bkm", y, "bnk", "bmn"), *[f32[16, 512, 512]] * 2),
    Kind.CONVOLUTION: (
        lambda b, x, w: b.emit(Convolution(SAME), x, w),
        bf16[8, 56, 56, 64],
        bf16[3, 3, 64, 64],
    ),
    Kind.ATTENTION: (masked, *[f32[2, 256, 12, 256]] * 3, f32[1, 12, 256, 256], i64[2, 1, 256, 256]),
    Kind.ATTENTION_GRADIENT: (step, *operands(bf16, 256, 256, 256)),
    Kind.REDUCED_PRODUCT: (best_match, f32[1024, 256], f32[512, 4, 256]),
}


@pytest.mark.parametrize("target", TARGETS.values(), ids=lambda target: f"sm_{target.architecture}")
@pytest.mark.parametrize("kind", Kind)
def test_the_last_candidate_of_each_kind_of_kernel_fits_every_chip(kind, target):
    assert kind in [kernel.kind for kernel in lower(optimize(build(*KINDS[kind])[0]), target).kernels]
    assert_all_fit(codes_of(*KINDS[kind], target=target, choice=-1), target)


@pytest.mark.parametrize("architecture", [80, 89, 90, 120])
@pytest.mark.parametrize(
    "case",
    [
        KINDS[Kind.PRODUCT],
        (attend, *[f16[4, 512, 16, 128]] * 3),
        (masked, *[f32[4, 256, 12, 64]] * 3, f32[1, 12, 256, 256], i32[4, 1, 256, 256]),
    ],
    ids=["product", "attention", "masked attention"],
)
def test_the_default_candidate_is_sized_for_the_chip(case, architecture):
    assert_all_fit(codes_of(*case, target=TARGETS[architecture]), TARGETS[architecture])


def assert_all_fit(codes, target):
    for binary in compile_all(codes, target.architecture).values():
        assert isinstance(binary, Binary), binary
        assert binary.image.startswith(b"\x7fELF") and binary.shared_bytes <= target.shared_bytes


@pytest.mark.parametrize(
    "spec", [f16, bf16, f32, f64, i64, Random(I8), Random(BOOL)], ids=lambda s: s.dtype.name
)
def test_every_function_compiles(spec):
    for binary in compile_all(codes_of(every_function, spec[64], spec[64]), 90).values():
        assert isinstance(binary, Binary), binary


def test_a_kernel_is_compiled_once_for_each_chip(tmp_path):
    codes, before = codes_of(*KINDS[Kind.POINTWISE]), stats().kernel_compiles
    first, again = (compile_all(codes, 90, DiskCache(tmp_path)) for _ in range(2))
    assert first == again and stats().kernel_compiles == before + 1
    assert compile_all(codes, 80, DiskCache(tmp_path)) != first


def test_a_failure_is_returned_with_its_cause():
    (failure,) = compile_all([Code("def kernel():\n    tl.arange(0, 3)\n", (), 1)], 90).values()
    assert isinstance(failure, BackendError) and "power of 2" in str(failure)


def test_attention_in_parts_compiles_with_the_sums_that_its_gradients_need():
    kernels = lower(optimize(build(step, *operands(f16, keys=600))[0])).kernels
    (forward,) = (kernel for kernel in kernels if kernel.kind is Kind.ATTENTION)
    parts, finishing = next(iter(candidates(forward, False, ASSUMED).values()))(Numbers())
    assert_all_fit([parts.call.code, default_launch(finishing, ASSUMED, Numbers()).call.code], ASSUMED)


def test_ptxas_never_meets_a_pair_of_shorts(monkeypatch):
    """It can drop the constant from their sum."""
    seen = []
    monkeypatch.setattr(triton_compiler, "unpacked", lambda ptx: seen.append(ptx) or unpacked(ptx))
    (code,) = codes_of(lambda b, x: b.add(x, 3), Random(I16, (4096, 1024)))
    building.build(code, 90, False)
    assert "add.s16x2" in seen[0] and "16x2" not in unpacked(seen[0])


def test_a_copied_product_keeps_room_for_two_blocks_when_its_sizes_become_arguments():
    graph, _ = build(lambda b, x, y: b.apply(Fn.TANH, dot(b, x, y)), f16[8200, 128], f16[128, 1024])
    (kernel,) = lower(optimize(graph), ASSUMED).kernels
    write = candidates(kernel, False, ASSUMED)["copied 128/8"]
    literal, general = (write(Numbers(fixed))[0].call.code for fixed in (None, frozenset()))
    binaries = compile_all([literal, general], ASSUMED.architecture, as_ptx=True)
    assert b".maxnreg 128" in binaries[general].image and b".maxnreg" not in binaries[literal].image
