"""Fourier transforms through cuFFT."""

from collections.abc import Sequence
from typing import Any

from nvmath.bindings import cufft

from tfbridge.backends.gpu.kernel_ir.calls import Transform
from tfbridge.errors import BackendError
from tfbridge.ir.types import C64, C128, F32, F64

LETTERS = {F32: "R", F64: "D", C64: "C", C128: "Z"}
FORWARD, INVERSE = -1, 1


class Fft:
    def __init__(self) -> None:
        self._version = cufft.get_version()

    def version(self) -> str:
        return f"{self._version // 1000}.{self._version // 100 % 10}.{self._version % 100}"

    def starter(self, call: Transform) -> "_Plan":
        return _Plan(call)


class _Plan:
    _handle: int | None = None

    def __init__(self, call: Transform) -> None:
        routine = call.routine
        (x,), (out,) = routine.operand_types, routine.part_types
        kind = f"{LETTERS[x.dtype]}2{LETTERS[out.dtype]}"
        self._execute = getattr(cufft, f"exec_{kind.lower()}")
        self._direction = [] if routine.real else [INVERSE if routine.inverse else FORWARD]
        self._handle = cufft.create()
        cufft.set_auto_allocation(self._handle, 0)
        layouts = (each for type in (x, out) for each in (0, 1, type.size // routine.batch))
        lengths = list(routine.lengths)
        needed = cufft.make_plan_many64(
            self._handle, len(lengths), lengths, *layouts, cufft.Type[kind], routine.batch
        )
        self.workspace_bytes = max(needed, 1)

    def __del__(self) -> None:
        if self._handle is not None:
            cufft.destroy(self._handle)

    def __call__(self, addresses: Sequence[int], stream: Any) -> None:
        x, out, workspace = addresses
        try:
            cufft.set_stream(self._handle, int(stream))
            cufft.set_work_area(self._handle, workspace)
            self._execute(self._handle, x, out, *self._direction)
        except cufft.cuFFTError as error:
            raise BackendError(f"cuFFT failed: {error}") from error
