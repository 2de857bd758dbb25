"""Turns one kernel's source into machine code with Triton. Needs no GPU."""

import itertools
import linecache
import weakref
from collections.abc import Callable
from types import ModuleType
from typing import Any

import triton.language as tl
from triton.language.extra import libdevice

from tfbridge.backends.gpu.codegen.prelude import (
    ada_eights,
    chip,
    eights,
    emulated_eights,
    halves,
    network,
    philox,
    rows,
    thirds,
)
from tfbridge.backends.gpu.kernel_ir.code import Binary, Code
from tfbridge.backends.gpu.native.triton_compiler import compile_function, own_settings
from tfbridge.backends.gpu.target import L4, Target, relative

_serials = itertools.count()


def define(code: Code, **names: Any) -> Callable[..., None]:
    """The kernel as a Python function that sees `names`."""
    filename = f"<tfbridge kernel {next(_serials)}>"
    # Triton reads a function's source back through linecache.
    linecache.cache[filename] = len(code.text), None, code.text.splitlines(keepends=True), filename
    scope = {"__name__": "tfbridge_kernel", **names}
    exec(compile(code.text, filename, "exec"), scope)
    weakref.finalize(scope["kernel"], linecache.cache.pop, filename, None)
    return scope["kernel"]


def _eights_for(target: Target) -> ModuleType:
    if "float8" not in target.formats:
        return emulated_eights
    return ada_eights if target.architecture == L4.architecture else eights


def build(code: Code, architecture: int, as_ptx: bool) -> Binary:
    wait = chip.await_previous if relative(architecture).overlaps_launches else chip.nothing
    names = {
        "tl": tl,
        "libdevice": libdevice,
        "rows": rows,
        "eights": _eights_for(relative(architecture)),
        "halves": halves,
        "philox": philox,
        "network": network,
        "thirds": thirds,
        "prefetch": chip.prefetch if relative(architecture).has_tma else chip.no_prefetch,
    }
    kernel = define(code, await_previous=wait, to_tf32=chip.to_tf32, **names)
    with own_settings():
        compiled = compile_function(kernel, code, architecture)
    return Binary(
        compiled.ptx.encode() + b"\0" if as_ptx else compiled.cubin,
        compiled.shared_bytes,
        compiled.warps,
        compiled.scratch_bytes,
    )
