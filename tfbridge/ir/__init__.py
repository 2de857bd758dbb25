"""The intermediate representation: statically shaped tensors and a small set of ops."""

from tfbridge.ir.builder import Builder, Operand, broadcast_shapes
from tfbridge.ir.convolution import (
    Convolution,
    ConvolutionFilterGradient,
    ConvolutionImageGradient,
    Convolving,
    Geometry,
)
from tfbridge.ir.elementwise import Bitcast, Cast, Elementwise, Fn, Pointwise
from tfbridge.ir.evaluate import constant_value, evaluate, evaluate_node
from tfbridge.ir.graph import Graph, InvalidIR, Node, Op, Value, merge_origins
from tfbridge.ir.placement import Concat, Gather, Pad, Scatter
from tfbridge.ir.printer import format_graph
from tfbridge.ir.products import BatchMatMulTranspose, Dot, Layout
from tfbridge.ir.random import Philox
from tfbridge.ir.reductions import ArgSort, Combine, Reduce, Scan, SortTile
from tfbridge.ir.sources import Check, Constant, Iota, Parameter
from tfbridge.ir.types import Array, Axes, DType, Shape, TensorType
from tfbridge.ir.verifier import verify
from tfbridge.ir.views import Broadcast, Reshape, Slice, Transpose, View, Window

__all__ = [
    "ArgSort",
    "Array",
    "Axes",
    "BatchMatMulTranspose",
    "Bitcast",
    "Broadcast",
    "Builder",
    "Cast",
    "Check",
    "Combine",
    "Concat",
    "Constant",
    "Convolution",
    "ConvolutionFilterGradient",
    "ConvolutionImageGradient",
    "Convolving",
    "DType",
    "Dot",
    "Elementwise",
    "Fn",
    "Gather",
    "Geometry",
    "Graph",
    "InvalidIR",
    "Iota",
    "Layout",
    "Node",
    "Op",
    "Operand",
    "Pad",
    "Parameter",
    "Philox",
    "Pointwise",
    "Reduce",
    "Reshape",
    "Scan",
    "Scatter",
    "Shape",
    "Slice",
    "SortTile",
    "TensorType",
    "Transpose",
    "Value",
    "View",
    "Window",
    "broadcast_shapes",
    "constant_value",
    "evaluate",
    "evaluate_node",
    "format_graph",
    "merge_origins",
    "verify",
]
