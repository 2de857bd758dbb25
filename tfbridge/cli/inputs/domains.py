"""Finds the values that an input may take, from the ops that read it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from tfbridge.cli.models import Model
from tfbridge.cli.models.base import Dataflow
from tfbridge.ir import Array, TensorType
from tfbridge.translate import Ref, TFNode

_KEEP_FIRST = """Identity StopGradient Cast Reshape ExpandDims Squeeze Transpose StridedSlice Slice Unpack
    Tile BroadcastTo ReverseV2 Pad PadV2 SplitV Gather GatherV2 GatherNd Unique EnsureShape CheckNumerics
    Enter Switch DecodeBase64"""
_KEEPING_VALUES: dict[str, tuple[int, ...] | None] = {
    **dict.fromkeys(_KEEP_FIRST.split(), (0,)),
    **dict.fromkeys(["Pack", "ConcatV2", "Merge"]),
    **dict.fromkeys(["Select", "SelectV2"], (1, 2)),
    "Split": (1,),
}
"""The positions of the inputs whose elements an op passes on as they are. None stands for all."""
_INTO_LOOPS = ("TensorListFromTensor", "TensorArrayScatterV3")
_POSITIVE = {
    *((op, 0) for op in ("Log", "Log1p", "Sqrt", "Rsqrt", "Pow", "Reciprocal", "Asin", "Acos", "Atanh")),
    *((op, 1) for op in ("Div", "RealDiv", "FloorDiv", "FloorMod", "Mod", "TruncateDiv", "TruncateMod")),
}


@dataclass
class Domain:
    bound: int | None = None
    """Its elements are whole numbers from 0 to below this."""
    is_positive: bool = False
    """Its elements are above 0, and below 1 if they are floats."""
    is_permutation: bool = False
    readers: list[TFNode] = field(default_factory=list)
    """The nodes that get its elements unchanged."""
    ops: set[str] = field(default_factory=set)
    """The readers' ops; or all of the model's, if a loop takes it apart as in tf.map_fn."""
    constants: dict[Ref, Array] = field(default_factory=dict)
    """Those inputs of the readers that are constant."""


class Domains:
    def __init__(self, model: Model, types: Sequence[TensorType]) -> None:
        self._model, self._types = model, types

    @cached_property
    def _dataflow(self) -> Dataflow:
        return self._model.dataflow()

    @cached_property
    def _nodes(self) -> dict[str, TFNode]:
        return {node.name: node for node in self._dataflow.nodes}

    @cached_property
    def _readers(self) -> dict[str, list[tuple[TFNode, int]]]:
        readers = defaultdict(list)
        for node in self._dataflow.nodes:
            for position, ref in enumerate(node.inputs):
                readers[ref.node].append((node, position))
        return readers

    def of(self, position: int) -> Domain:
        domain = Domain()
        bounds = [2] if "mask" in self._model.inputs[position].name.lower() else []
        for node, place in self._uses(self._dataflow.inputs[position]):
            domain.readers.append(node)
            domain.ops |= self._dataflow.ops if node.op in _INTO_LOOPS else {node.op}
            domain.constants |= {r: value for r in node.inputs if (value := self._constant(r)) is not None}
            domain.is_positive |= (node.op, place) in _POSITIVE
            domain.is_permutation |= node.op in ("Transpose", "ConjugateTranspose") and place == 1
            domain.is_permutation |= node.op == "InvertPermutation"
            if (bound := self._bound(node, place)) is not None:
                bounds.append(max(bound, 1))
        domain.bound = min(bounds, default=None)
        return domain

    def _uses(self, start: str) -> Iterator[tuple[TFNode, int]]:
        reached = [start]
        seen = {start}
        for name in reached:
            for node, place in self._readers[name]:
                yield node, place
                positions = _KEEPING_VALUES.get(node.op, ())
                if node.name not in seen and (positions is None or place in positions):
                    seen.add(node.name)
                    reached.append(node.name)

    def _bound(self, node: TFNode, place: int) -> int | None:
        """What the node's input at `place` must stay below, if it is an index."""
        match node.op, place:
            case "Gather" | "ResourceGather" | "SparseSegmentSum" | "SparseSegmentMean", 1:
                return self._size(node.inputs[0], 0)
            case "GatherV2", 1:
                axis = self._constant(node.inputs[2])
                return self._size(node.inputs[0], None if axis is None else axis.item())
            case "GatherNd" | "TensorScatterUpdate" | "TensorScatterAdd" | "TensorScatterSub", 1:
                shape, rows = (self._model.shape_of(ref, self._types) for ref in node.inputs[:2])
                return min(shape[: rows[-1]], default=1) if shape and rows else 1
            case "SparseSoftmaxCrossEntropyWithLogits", 1:
                return self._size(node.inputs[0], -1)
            case "OneHot", 0:
                return self._least(node.inputs[1])
            case "ScatterNd", 0:
                return self._least(node.inputs[2])
            case op, 1 if op.startswith("UnsortedSegment"):
                return self._least(node.inputs[2])
            case op, 1 if op.startswith("Segment"):
                return 1  # Sorted, as these must be.
        return None

    def _size(self, ref: Ref, axis: int | None) -> int:
        shape = self._model.shape_of(ref, self._types)
        if not shape:
            return 1
        return shape[axis] if axis is not None and -len(shape) <= axis < len(shape) else min(shape)

    def _least(self, ref: Ref) -> int:
        value = self._constant(ref)
        return 1 if value is None or not value.size else int(value.min())

    def _constant(self, ref: Ref) -> Array | None:
        node = self._nodes.get(ref.node)
        while node is not None and node.op in ("Identity", "Enter"):
            node = self._nodes.get(node.inputs[0].node)
        return node.attrs.get("value") if node is not None and node.op == "Const" else None
