"""Runs a float32 model's products and convolutions in a half type."""

from tfbridge.ir import BatchMatMulTranspose, Builder, Convolving, DType, Graph, Node, Value
from tfbridge.ir.types import F32
from tfbridge.passes.engine.checking import Pass
from tfbridge.passes.engine.rebuild import Copies, rebuild


def lowering_precision_to(compute_dtype: DType) -> Pass:
    def build(b: Builder, node: Node, copies: Copies) -> Value | None:
        if not isinstance(node.op, BatchMatMulTranspose | Convolving) or node.inputs[0].dtype != F32:
            return None
        return b.cast(b.emit(node.op, *(b.cast(copies[x], compute_dtype) for x in node.inputs)), F32)

    def lower_precision(graph: Graph) -> Graph:
        return rebuild(graph, build)

    return lower_precision
