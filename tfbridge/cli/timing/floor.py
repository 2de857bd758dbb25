"""The least time that a kernel could take, from the speeds that this very device shows."""

import dataclasses
from typing import Any

import numpy as np

from tfbridge.backends.gpu.tuning.plans import KernelSummary
from tfbridge.errors import OutOfMemoryError
from tfbridge.ir import DType
from tfbridge.ir.types import F32, FLOATS
from tfbridge.runtime.executable import NO_WEIGHTS, Executable
from tfbridge.translate import Port, Ref, Subgraph, TFNode

SIDES = {"GPU": 8192, "INTERPRETER": 32}
"""Of the square matrices that are timed. On a GPU they are far larger than its cache."""


class Floor:
    """The larger of a kernel's bytes at a large copy's speed, and its operations at a large product's."""

    def __init__(self, like: Executable) -> None:
        self._like, self._side = like, SIDES[like.backend.name]
        self._speeds: dict[tuple[str, DType], float | None] = {}

    @property
    def bytes_per_us(self) -> float | None:
        return self._speed("Neg", F32, 1, 2 * self._side**2 * F32.itemsize)

    def microseconds(self, kernel: KernelSummary) -> float | None:
        """None if the device has no room to measure it."""
        speeds = [(kernel.bytes_moved, self.bytes_per_us)]
        if (dtype := kernel.multiplies) is not None and dtype in FLOATS:
            speeds.append((kernel.operations, self._speed("MatMul", dtype, 2, 2 * self._side**3)))
        times = [amount / speed for amount, speed in speeds if speed]
        return max(times) if len(times) == len(speeds) else None

    def _speed(self, op: str, dtype: DType, operands: int, amount: int) -> float | None:
        if (op, dtype) not in self._speeds:
            try:
                self._speeds[op, dtype] = amount / self._time(op, dtype, operands)
            except OutOfMemoryError:
                self._speeds[op, dtype] = None
        return self._speeds[op, dtype]

    def _time(self, op: str, dtype: DType, operands: int) -> float:
        ports = tuple(Port(f"x{number}", dtype) for number in range(operands))
        attrs = {"T": dtype, "transpose_a": False, "transpose_b": True}
        node = TFNode("floor", op, tuple(Ref(port.name) for port in ports), attrs)
        options = dataclasses.replace(self._like.options, offload="all", precision=None, deterministic=True)
        executable = Executable(
            Subgraph(ports, (node,), (Ref(node.name),)), options, self._like.settings.tf32
        )
        inputs = [np.zeros((self._side, self._side), dtype)] * operands
        compiled = executable.compiled(inputs)
        program: Any = compiled.program
        return float(sum(program.time_launches(inputs, compiled.bind(NO_WEIGHTS))))
