"""The intermediate representation: statically shaped tensors and a small set of ops."""

from tfbridge.ir.builder import Builder, Operand, broadcast_shapes
from tfbridge.ir.control import Case, Control, Result, While, all_nodes, result_readers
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
from tfbridge.ir.levels import Level, Premise
from tfbridge.ir.matrices import (
    Cholesky,
    Eigensystem,
    Householder,
    LowerUpper,
    MatrixRoutine,
    SingularValues,
    TriangularSolve,
)
from tfbridge.ir.packed import PackedProduct
from tfbridge.ir.placement import Concat, Gather, Pad, Scatter
from tfbridge.ir.positions import DynamicSlice, DynamicUpdate
from tfbridge.ir.printer import format_graph
from tfbridge.ir.products import BatchMatMulTranspose, Dot, Layout
from tfbridge.ir.random import Philox
from tfbridge.ir.reductions import ArgSort, Combine, Reduce, Scan, SortTile
from tfbridge.ir.routines import Fourier, Routine
from tfbridge.ir.sources import Check, Constant, Iota, Parameter
from tfbridge.ir.suppression import Suppress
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
    "Case",
    "Cast",
    "Check",
    "Cholesky",
    "Combine",
    "Concat",
    "Constant",
    "Control",
    "Convolution",
    "ConvolutionFilterGradient",
    "ConvolutionImageGradient",
    "Convolving",
    "DType",
    "Dot",
    "DynamicSlice",
    "DynamicUpdate",
    "Eigensystem",
    "Elementwise",
    "Fn",
    "Fourier",
    "Gather",
    "Geometry",
    "Graph",
    "Householder",
    "InvalidIR",
    "Iota",
    "Layout",
    "Level",
    "LowerUpper",
    "MatrixRoutine",
    "Node",
    "Op",
    "Operand",
    "PackedProduct",
    "Pad",
    "Parameter",
    "Philox",
    "Pointwise",
    "Premise",
    "Reduce",
    "Reshape",
    "Result",
    "Routine",
    "Scan",
    "Scatter",
    "Shape",
    "SingularValues",
    "Slice",
    "SortTile",
    "Suppress",
    "TensorType",
    "Transpose",
    "TriangularSolve",
    "Value",
    "View",
    "While",
    "Window",
    "all_nodes",
    "broadcast_shapes",
    "constant_value",
    "evaluate",
    "evaluate_node",
    "format_graph",
    "merge_origins",
    "result_readers",
    "verify",
]
