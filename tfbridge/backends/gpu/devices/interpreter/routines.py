"""cuFFT's and cuSOLVER's calls in NumPy. Each spoils what the library may spoil."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfbridge.backends.gpu.devices.interpreter.libraries import at_address
from tfbridge.backends.gpu.kernel_ir.calls import Algebra, Transform
from tfbridge.ir import Cholesky, Eigensystem, LowerUpper, SingularValues, TensorType
from tfbridge.ir.types import I32, I64


@np.errstate(all="ignore")
def transform(call: Transform, addresses: Sequence[int]) -> None:
    routine = call.routine
    x, out = map(at_address, addresses, routine.operand_types + routine.part_types)
    out[...] = routine.evaluate(x)
    if routine.real and routine.inverse:
        x[...] = np.nan


@np.errstate(all="ignore")
def algebra(call: Algebra, addresses: Sequence[int]) -> None:
    routine = call.computed
    types = {
        LowerUpper: [*routine.operand_types, TensorType(I32, (routine.batch, routine.rows))],
        Eigensystem: routine.operand_types + routine.part_types[:1],
        SingularValues: routine.operand_types + routine.part_types,
        Cholesky: routine.operand_types,
    }.get(type(routine), routine.operand_types + routine.part_types[1:])
    *arrays, statuses = map(at_address, addresses, [*types, TensorType(I32, (routine.batch,))])
    for array, table in zip(arrays, addresses[len(types) + 1 :]):
        starts = array.ctypes.data + array.nbytes // routine.batch * np.arange(routine.batch)
        assert (at_address(table, TensorType(I64, starts.shape)) == starts).all(), "a table is wrong"

    parts = routine.parts(*(x.copy() for x in arrays[: len(routine.operand_types)]))
    match routine:
        case Cholesky():
            statuses[...] = parts[1]
            parts = [np.where(np.tri(routine.rows, dtype=bool), parts[0], np.nan)]
        case LowerUpper():
            parts = [parts[0], parts[1] + 1]
        case Eigensystem():
            parts = [parts[1] if routine.vectors else np.array(np.nan), parts[0]]
        case SingularValues():
            parts = [np.array(np.nan), *parts]
    for array, part in zip(arrays[-len(parts) :], parts):
        array[...] = part


ROUTINE_CALLS: dict[type, Callable[[Any, Sequence[int]], None]] = {Transform: transform, Algebra: algebra}
