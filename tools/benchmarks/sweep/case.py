"""One piece of work, spelled for TensorFlow and for PyTorch. Each spelling is handed its framework."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

Shape = tuple[int, ...]
Spelling = Callable[..., Any]

F16, BF16, F32, F64, C64 = "float16", "bfloat16", "float32", "float64", "complex64"
I32, I64, U8 = "int32", "int64", "uint8"
HALVES, FLOATS = (F16, BF16), (F16, BF16, F32)
ITEM_BYTES = {"bool": 1, U8: 1, F16: 2, BF16: 2, F32: 4, I32: 4, F64: 8, I64: 8, C64: 8}
OPERATIONS_PER_MICROSECOND = {F16: 798e6, BF16: 798e6, F32: 400e6, C64: 100e6, F64: 60e6}
"""What an H100 reaches. A complex operation is four real ones."""
TOLERANCES = {F64: 1e-12, F32: 1e-5, C64: 1e-5, F16: 2e-3, BF16: 2e-2}
TF32_TOLERANCE = 2e-3


@dataclass(frozen=True)
class Input:
    dtype: str
    shape: Shape
    mean: float = 0.0
    deviation: float = 1.0
    below: int | None = None
    """Makes it an array of indices."""
    pattern: Literal["random", "sorted", "skewed", "distinct"] = "random"
    torch_order: Shape | None = None
    """Its axes from the slowest to the fastest, where PyTorch would keep it in another layout."""


@dataclass(frozen=True)
class Case:
    name: str
    """Holds all that was drawn, since it names the exported files."""
    inputs: Sequence[Input]
    tensorflow: Spelling
    torch: Spelling
    multiplications: int = 0
    exact: bool = False
    """Whether it only moves data."""
    reference: Spelling | None = None
    """In PyTorch, where the fast spelling leaves ties open or needs too much memory in float64."""
    cudnn: Spelling | None = None
    differentiated: int = 0
    """How many of the inputs, from the first, get a gradient."""
    family: str = ""

    @property
    def label(self) -> str:
        return f"{self.family}/{self.name}"

    @property
    def tolerance(self) -> float:
        dtype = self.inputs[0].dtype
        if self.multiplications and dtype in (F32, C64):
            return TF32_TOLERANCE
        return 0.0 if self.exact else TOLERANCES.get(dtype, 0.0)


def named(*parts: Any) -> str:
    return "_".join("x".join(map(str, part)) if isinstance(part, tuple) else str(part) for part in parts)


def _tape(forward: Spelling, count: int, tf: Any, *inputs: Any) -> list[Any]:
    with tf.GradientTape() as tape:
        tape.watch(inputs[:count])
        y = forward(tf, *inputs[:-1])
    return [y, *map(tf.convert_to_tensor, tape.gradient(y, inputs[:count], inputs[-1]))]


def _autograd(forward: Spelling, count: int, torch: Any, *inputs: Any) -> list[Any]:
    y = forward(torch, *inputs[:-1])
    return [y, *torch.autograd.grad(y, inputs[:count], inputs[-1])]


def with_gradients(case: Case, result: Shape, count: int = 1) -> Case:
    """The case's result, of this shape, and its gradients by the first `count` inputs."""
    return replace(
        case,
        name=f"grad_{case.name}",
        inputs=[*case.inputs, Input(case.inputs[0].dtype, result)],
        tensorflow=partial(_tape, case.tensorflow, count),
        torch=partial(_autograd, case.torch, count),
        reference=case.reference and partial(_autograd, case.reference, count),
        cudnn=case.cudnn and partial(_autograd, case.cudnn, count),
        multiplications=3 * case.multiplications,
        exact=False,
        differentiated=count,
    )
