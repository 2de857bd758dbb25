"""Runs the IR with NumPy: the reference that the other backends are held to."""

import ctypes
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from tfbridge.backends.base import Read, Settings, Store
from tfbridge.backends.padding import Trim, poison
from tfbridge.backends.writing import writing_state
from tfbridge.errors import InputError
from tfbridge.ir import Array, Graph, Shape, TensorType, evaluate


def _padded(array: Array, type: TensorType) -> Array:
    return np.concatenate([array.reshape(-1), poison(type.dtype, type.size - array.size)]).reshape(type.shape)


def _start(array: Array, shape: Shape) -> Array:
    return array.reshape(-1)[: math.prod(shape)].reshape(shape).copy()


class CpuProgram:
    def __init__(self, graph: Graph, ends_in_verdict: bool = False) -> None:
        self._ends_in_verdict = ends_in_verdict
        used = {value for node in graph.nodes for value in node.inputs}.union(graph.outputs)
        unused = set(graph.weights) - used
        self.reads = [Read(position) for position, weight in enumerate(graph.weights) if weight in used]
        weights = [graph.weights[read.position] for read in self.reads]
        self.graph = replace(
            graph, nodes=[node for node in graph.nodes if node not in unused], weights=weights
        )

    def run(
        self, inputs: Sequence[Array], weights: Sequence[Array], to_host: bool, trim: Trim | None = None
    ) -> list[Any]:
        operands = [_padded(x, port.type) for x, port in zip(inputs, self.graph.inputs)] if trim else inputs
        results = [np.array(result, order="C") for result in evaluate(self.graph, operands, weights)]
        updates, holds = self.graph.updates, not self._ends_in_verdict or results[-1]
        outputs = [None if at in updates else result for at, result in enumerate(results)]
        if trim:
            end = len(results) - self._ends_in_verdict - trim.counted
            shapes = iter(trim.shapes(results[end] if trim.counted else None) if holds else ())
            outputs[:end] = [
                _start(x, next(shapes)) if holds and x is not None else None for x in outputs[:end]
            ]
        if updates and holds:
            with writing_state():
                for output, port in updates.items():
                    inputs[port][...] = results[output]
        return outputs


class CpuPlan(NamedTuple):
    program: CpuProgram
    is_final: bool = True
    loads_slowly: bool = False


class CpuBackend:
    name = "CPU"
    store: Store | None = None

    def compile(self, graph: Graph, settings: Settings, history: dict[Any, Any]) -> CpuProgram:
        return CpuProgram(graph, settings.ends_in_verdict)

    def expect_plans(self) -> None:
        pass

    def plan(self, graph: Graph, settings: Settings, history: dict[Any, Any], tuned: bool) -> CpuPlan:
        return CpuPlan(self.compile(graph, settings, history))

    def plan_together(self, graphs: Sequence[Graph], settings: Settings) -> list[CpuPlan]:
        return [self.plan(graph, settings, {}, True) for graph in graphs]

    def load(self, plan: CpuPlan, settings: Settings) -> CpuProgram:
        return plan.program

    def upload(self, array: Array, settings: Settings) -> Array:
        # A real copy, so that a stale weight shows here as it would on a GPU.
        return array.copy()

    def download(self, array: Array) -> Array:
        return array

    def overwrite(self, target: Array, array: Array) -> None:
        target[...] = array

    def copy(self, array: Array) -> Array:
        return array.copy()

    def view(self, address: int, type: TensorType, owner: object) -> Array:
        if not type.size:
            return np.empty(type.shape, type.dtype)
        memory = (ctypes.c_char * type.nbytes).from_address(address)
        vars(memory)["owner"] = owner
        return np.ndarray(type.shape, type.dtype, memoryview(memory))

    def address_of(self, array: Array) -> int:
        return array.ctypes.data

    def adopt(self, array: Any) -> Array:
        raise InputError("The CPU backend cannot read a GPU array. Pass a NumPy array, or use backend='GPU'.")
