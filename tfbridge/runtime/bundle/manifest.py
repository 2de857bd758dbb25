"""The JSON form of a bundle's graph. Nothing that is read is trusted to have the right form."""

import collections
import hashlib
from collections.abc import Mapping
from typing import Any, TypeVar

import numpy as np

from tfbridge.ir import Array, DType
from tfbridge.ir.types import DTYPE_BY_NAME
from tfbridge.runtime.bundle.contents import MAX_NESTING, MAX_NODES, MAX_RANK, BundleError, Written
from tfbridge.translate import REGISTRY, ForeignType, Port, Ref, Subgraph, TFNode, refusal

T = TypeVar("T")


def expect(value: object, kind: type[T], what: str) -> T:
    if type(value) is not kind:
        raise BundleError(f"{what} must be of type {kind.__name__}, not {type(value).__name__}")
    return value


def check_depth(depth: int) -> None:
    if depth > MAX_NESTING:
        raise BundleError(f"it nests deeper than the limit of {MAX_NESTING}")


class _Counter:
    nodes = 0

    def count(self, nodes: int, depth: int) -> None:
        self.nodes += nodes
        if self.nodes > MAX_NODES:
            raise BundleError(f"it has more nodes than the limit of {MAX_NODES:,}")
        check_depth(depth)


class Encoder(_Counter):
    def __init__(self) -> None:
        self.constants: dict[str, Array] = {}

    def subgraph(self, subgraph: Subgraph, depth: int = 0) -> dict[str, Any]:
        self.count(len(subgraph.nodes), depth)
        return {
            "inputs": [[port.name, port.dtype.name, port.shape] for port in subgraph.inputs],
            "weights": [[port.name, port.dtype.name, port.shape] for port in subgraph.weights],
            "nodes": [
                [node.name, node.op, node.inputs, {k: self._attr(v, depth) for k, v in node.attrs.items()}]
                for node in subgraph.nodes
            ],
            "outputs": subgraph.outputs,
        }

    def _attr(self, value: Any, depth: int) -> Any:
        match value:
            case tuple():
                return [self._attr(item, depth) for item in value]
            case np.dtype() | ForeignType():
                return {"dtype": value.name}
            case Subgraph():
                return {"subgraph": self.subgraph(value, depth + 1)}
            case np.ndarray():
                digest = hashlib.sha256(f"{value.dtype}{value.shape}".encode() + value.tobytes())
                name = f"constant/{digest.hexdigest()[:24]}"
                self.constants[name] = value
                return {"tensor": name}
        return value


class Decoder(_Counter):
    def __init__(self, tensors: Mapping[str, Array]) -> None:
        self._tensors = tensors

    def subgraph(self, data: Any, depth: int = 0) -> Subgraph:
        self.count(len(expect(data["nodes"], list, "the nodes")), depth)
        inputs, weights = (tuple(map(_port, data[key])) for key in ("inputs", "weights"))
        defined: set[str] = set()

        def define(name: str) -> None:
            if name in defined:
                raise BundleError(f"the name {name!r} is used twice")
            defined.add(name)

        def refs(pairs: Any) -> tuple[Ref, ...]:
            for name, number in pairs:
                if name not in defined or expect(number, int, "an output's number") < 0:
                    raise BundleError(f"it reads {name!r}:{number}, which no earlier node makes")
            return tuple(Ref(*pair) for pair in pairs)

        for port in inputs + weights:
            define(port.name)
        nodes = []
        for name, op, sources, attrs in data["nodes"]:
            values = {key: self._attr(value, depth) for key, value in attrs.items()}
            nodes.append(TFNode(expect(name, str, "a name"), expect(op, str, "an op"), refs(sources), values))
            _check_node(nodes[-1])
            define(name)
        return Subgraph(inputs, tuple(nodes), refs(data["outputs"]), weights)

    def _attr(self, value: Any, depth: int) -> Any:
        match value:
            case list():
                check_depth(depth)
                return tuple(self._attr(item, depth + isinstance(item, list)) for item in value)
            case {"dtype": str(name)}:
                return _dtype(name)
            case {"subgraph": data}:
                return self.subgraph(data, depth + 1)
            case {"tensor": str(name)}:
                return self._tensors[name]
            case dict():
                raise BundleError("an attribute is of no known kind")
        return value


def _dtype(name: str) -> DType | ForeignType:
    return DTYPE_BY_NAME.get(expect(name, str, "a dtype"), ForeignType(name))


def _port(data: Any) -> Port:
    name, dtype, shape = data
    if shape is not None:
        shape = tuple(expect(shape, list, "a shape"))
        if len(shape) > MAX_RANK or any(n is not None and expect(n, int, "a size") < 0 for n in shape):
            raise BundleError(f"{name!r} has an impossible shape")
    return Port(expect(name, str, "a name"), _dtype(dtype), shape)


def _check_node(node: TFNode) -> None:
    if reason := refusal(node):
        raise BundleError(f"{node.op} {node.name!r} cannot run: {reason}")
    registration = REGISTRY[node.op]
    if len(registration.input_names(len(node.inputs))) != len(node.inputs):
        raise BundleError(f"{node.op} {node.name!r} has the wrong number of inputs")


def decode_variables(data: Any, subgraph: Subgraph) -> dict[str, Written]:
    weights, variables = {port.name for port in subgraph.weights}, {}
    for name, weight, output in expect(data, list, "the variables"):
        if weight not in weights or expect(output, int, "an output's number") not in range(
            len(subgraph.outputs)
        ):
            raise BundleError(f"the variable {name!r} does not pair a weight with an output")
        variables[expect(name, str, "a variable's name")] = Written(weight, output)
    if any(len(set(column)) < len(data) for column in zip(*data)):
        raise BundleError("two of its variables share a name, a weight or an output")
    return variables


def encode_structure(structure: Any, depth: int = 0) -> Any:
    check_depth(depth)
    if structure is None or isinstance(structure, int):
        return structure
    if isinstance(structure, Mapping):
        if not all(type(key) in (str, int) for key in structure):
            raise BundleError("the keys of its outputs must be strings or integers")
        return {"dict": [[key, encode_structure(item, depth + 1)] for key, item in structure.items()]}
    items = [encode_structure(item, depth + 1) for item in structure]
    if hasattr(structure, "_fields"):
        return {"record": items, "fields": list(structure._fields)}
    return {"tuple" if isinstance(structure, tuple) else "list": items}


def decode_structure(data: Any, output_count: int, depth: int = 0) -> Any:
    def inner(item: Any) -> Any:
        return decode_structure(item, output_count, depth + 1)

    check_depth(depth)
    match data:
        case None:
            return None
        case int() if 0 <= data < output_count:
            return data
        case {"list": list(items)}:
            return list(map(inner, items))
        case {"tuple": list(items)}:
            return tuple(map(inner, items))
        case {"dict": list(pairs)}:
            return {key: inner(item) for key, item in pairs}
        case {"record": list(items), "fields": list(fields)} if len(fields) < 256:
            # namedtuple accepts only identifiers as fields.
            return collections.namedtuple("Outputs", fields)(*map(inner, items))
    raise BundleError("the structure of its outputs is malformed")
