"""Compiles a Triton function ahead of time, without PyTorch or a GPU."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import triton

from tfbridge.backends.gpu.kernel_ir.code import TRAILING_POINTERS, Code
from tfbridge.backends.gpu.native.packed_shorts import unpacked
from tfbridge.backends.gpu.native.required import required
from tfbridge.backends.gpu.target import relative

_triton = partial(required, "triton")
_ASTSource, _GPUTarget = _triton("triton.compiler:ASTSource"), _triton("triton.backends.compiler:GPUTarget")
_cache_scope, _options_scope = _triton("triton.knobs:cache.scope"), _triton("triton.knobs:compilation.scope")
_make_backend = _triton("triton.compiler:make_backend")
_triton("triton.runtime.cache:triton_key")
_triton("triton.backends.nvidia.compiler:CUDABackend.make_cubin")
gdc_wait, gdc_launch_dependents, num_warps = (
    _triton(f"triton.language.extra.cuda:{name}")
    for name in ("gdc_wait", "gdc_launch_dependents", "num_warps")
)

MULTIPROCESSOR_REGISTERS, THREAD_REGISTERS = 1 << 16, 255


class Assembly(NamedTuple):
    cubin: bytes
    ptx: str
    shared_bytes: int
    warps: int
    scratch_bytes: int
    """Of global memory, for each block. The first trailing pointer gives it."""


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Triton's own cache is unbounded and needs a writable home, so it gets a folder for the moment.

    Nor does that cache need its key, a hash of all of Triton's files that takes most of a second.
    """
    cache = triton.runtime.cache
    key, cache.triton_key = cache.triton_key, str
    try:
        with tempfile.TemporaryDirectory() as folder, _cache_scope(), _options_scope():
            triton.knobs.cache.dir = folder
            triton.knobs.compilation.disable_line_info = True
            yield
    finally:
        cache.triton_key = key


def compile_function(function: Callable[..., Any], code: Code, architecture: int) -> Assembly:
    has_float8 = "float8" in relative(architecture).formats
    signature = {argument.name: argument.type_on(has_float8) for argument in code.arguments}
    hints = {(i,): [["tt.divisibility", 16]] for i, argument in enumerate(code.arguments) if argument.aligned}
    options = {"num_warps": code.warps, "num_stages": code.stages, "enable_fp_fusion": code.contract}
    registers = MULTIPROCESSOR_REGISTERS // (32 * code.warps * code.resident_blocks)
    if code.resident_blocks > 1 and registers < THREAD_REGISTERS:
        options["maxnreg"] = registers
    source = _ASTSource(triton.jit(function), signature, {}, hints)
    target = _GPUTarget("cuda", architecture, 32)
    compiled = triton.compile(source, target=target, options=options)
    cubin, ptx = compiled.asm["cubin"], unpacked(compiled.asm["ptx"])
    if ptx != compiled.asm["ptx"]:
        backend = _make_backend(target)
        cubin = backend.make_cubin(ptx, {}, backend.parse_options(options), architecture)
    parameters = ptx[ptx.index(".entry kernel(") :].split(")")[0].count(".param")
    if parameters != len(code.arguments) + TRAILING_POINTERS:
        raise ValueError(
            f"Triton {triton.__version__} passes a kernel's arguments in a way that tfbridge lacks"
        )
    found = compiled.metadata
    return Assembly(cubin, ptx, found.shared, found.num_warps, found.global_scratch_size)
