"""Compiles generated source to machine code with Triton. Needs no GPU."""

import contextlib
import hashlib
import json
import linecache
import os
import sys
import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import triton.language as tl
from triton.language.extra import libdevice

from tfbridge.backends.gpu.codegen.prelude import chip, halves, network, philox, rows, thirds
from tfbridge.backends.gpu.disk_cache import DiskCache
from tfbridge.backends.gpu.kernel_ir.calls import Code
from tfbridge.backends.gpu.native.triton_compiler import compile_function, own_settings
from tfbridge.backends.gpu.target import relative
from tfbridge.backends.gpu.versions import toolchain
from tfbridge.backends.gpu.workers import Workers
from tfbridge.counters import count
from tfbridge.errors import BackendError
from tfbridge.ir.collector import collector_paused

TRITON_LOCK = threading.Lock()
"""Triton's interpreter patches the language's modules while it runs, so nothing may compile meanwhile."""


@dataclass(frozen=True)
class Binary:
    image: bytes
    """What the driver loads."""
    shared_bytes: int
    warps: int
    scratch_bytes: int = 0

    def to_bytes(self) -> bytes:
        return json.dumps([self.shared_bytes, self.warps, self.scratch_bytes]).encode() + b"\n" + self.image

    @classmethod
    def from_bytes(cls, data: bytes) -> "Binary":
        header, image = data.split(b"\n", 1)
        return cls(image, *json.loads(header))


def define(code: Code, **names: Any) -> Callable[..., None]:
    """The kernel as a Python function that sees `names`."""
    filename = f"<tfbridge {hashlib.sha256(code.text.encode()).hexdigest()[:16]}>"
    # Triton reads a function's source back through linecache.
    linecache.cache[filename] = len(code.text), None, code.text.splitlines(keepends=True), filename
    scope = {"__name__": "tfbridge_kernel", **names}
    exec(compile(code.text, filename, "exec"), scope)
    return scope["kernel"]


def _compile(code: Code, architecture: int, as_ptx: bool) -> Binary | BackendError:
    wait = chip.await_previous if relative(architecture).overlaps_launches else chip.nothing
    names = {
        "tl": tl,
        "libdevice": libdevice,
        "rows": rows,
        "halves": halves,
        "philox": philox,
        "network": network,
        "thirds": thirds,
    }
    try:
        kernel = define(code, await_previous=wait, to_tf32=chip.to_tf32, **names)
        compiled = compile_function(kernel, code, architecture)
    except Exception as error:
        return BackendError(f"Triton could not compile a kernel: {error}\n{code.text}")
    count(kernel_compiles=1)
    return Binary(
        compiled.ptx.encode() + b"\0" if as_ptx else compiled.cubin,
        compiled.shared_bytes,
        compiled.warps,
        compiled.scratch_bytes,
    )


def _parsing_in_threads() -> contextlib.AbstractContextManager[None]:
    """Python 3.11 can collect garbage inside `ast.parse`, which lets another thread corrupt the parse."""
    return collector_paused() if sys.version_info < (3, 12) else contextlib.nullcontext()


def compile_all(
    codes: Iterable[Code], architecture: int, disk: DiskCache | None = None, as_ptx: bool = False
) -> dict[Code, Binary | BackendError]:
    """Each kernel's machine code for a compute capability such as 90, or why there is none.

    With `as_ptx`, it is code that the driver translates for any later chip.
    """
    results: dict[Code, Binary | BackendError] = {}
    missing = []
    for code in dict.fromkeys(codes):
        if disk and (stored := disk.get("binary", toolchain(), architecture, as_ptx, code)):
            results[code] = Binary.from_bytes(stored)
        else:
            missing.append(code)
    if missing:
        cores = len(os.sched_getaffinity(0))
        with (
            TRITON_LOCK,
            _parsing_in_threads(),
            own_settings(),
            contextlib.closing(Workers(cores, "tfbridge-compile")) as pool,
        ):
            results |= zip(missing, pool.map(lambda code: _compile(code, architecture, as_ptx), missing))
    for code in missing:
        if disk and isinstance(binary := results[code], Binary):
            disk.put("binary", toolchain(), architecture, as_ptx, code, data=binary.to_bytes())
    return results
