"""All that a program is made from, as plain data. It holds no graph and no kernel, and so loads quickly."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tfbridge.backends.gpu.fusion.in_place import writes_state
from tfbridge.backends.gpu.kernel_ir.calls import Gemm, Generated
from tfbridge.backends.gpu.kernel_ir.kernel import Kind, volume
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Contraction
from tfbridge.backends.gpu.tuning.launches import Launches, Planned
from tfbridge.ir import Constant, DType, TensorType


@dataclass(frozen=True, eq=False)
class KernelSummary:
    """What is still asked about a kernel once it has its launches."""

    description: str
    kind: Kind
    origins: tuple[str, ...]
    operations: int
    bytes_moved: int
    writes_state: bool
    multiplies: DType | None
    """The type of its first product's operands."""

    def __str__(self) -> str:
        return self.description


class Summarized(NamedTuple):
    kernel: KernelSummary
    launches: Launches


@dataclass(frozen=True)
class StraightPlan:
    """The plan of a graph without loops or branches."""

    kernels: list[Summarized]
    overwritable: dict[Buffer, list[Buffer]]
    inputs: list[Buffer]
    weights: list[Buffer]
    outputs: list[Buffer]
    constants: dict[Buffer, Constant]
    output_types: list[TensorType]
    updates: list[int]
    """The ascending positions of the outputs that go in place, and have neither a buffer nor a type here."""
    ends_in_verdict: bool


def summarized(planned: Planned) -> Summarized:
    k = planned.kernel
    multiplies = next((product.x.dtype for product in k.like.every(Contraction)), None)
    summary = KernelSummary(
        str(k), k.kind, k.origins, k.operations, k.bytes_moved, writes_state(k), multiplies
    )
    return Summarized(summary, planned.launches)


def overwritable(plan: Sequence[Planned]) -> dict[Buffer, list[Buffer]]:
    """For a result, the buffers that it may take the place of, as a sum may take its residual's."""
    found = {}
    for kernel, launches in plan:
        like = kernel.like
        store, *others = like.stores
        whole = not (others or store.guard or store.combine) and volume(like.rows) == store.buffer.type.size
        by_element = kernel.kind in (Kind.POINTWISE, Kind.PRODUCT, Kind.CONVOLUTION)
        if whole and by_element:
            elsewhere = set(kernel.own(load.buffer for load in like.loads if load.offset != store.offset))
            last, result = launches.each_call[-1], kernel.writes[0]
            if not isinstance(last.call, Generated):
                # Of the libraries' tensors, only cuBLASLt's addend may overlap the result.
                has_addend = isinstance(last.call, Gemm) and last.call.addend
                elsewhere |= {p.buffer for p in (last.pointers[:-1] if has_addend else last.pointers)}
            found[result] = [x for x in kernel.reads if _alike(x, result) and x not in elsewhere]
    return found


def _alike(x: Buffer, y: Buffer) -> bool:
    return x.type.dtype == y.type.dtype and x.type.size == y.type.size
