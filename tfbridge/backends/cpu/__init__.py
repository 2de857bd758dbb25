"""Runs the IR with NumPy: the reference that the other backends are held to."""

import ctypes
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from tfbridge.backends.base import Read, Settings
from tfbridge.backends.writing import writing_state
from tfbridge.errors import InputError
from tfbridge.ir import Array, Graph, TensorType, evaluate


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

    def run(self, inputs: Sequence[Array], weights: Sequence[Array], to_host: bool) -> list[Any]:
        results = [np.array(result, order="C") for result in evaluate(self.graph, inputs, weights)]
        updates = self.graph.updates
        if updates and (not self._ends_in_verdict or results[-1]):
            with writing_state():
                for output, port in updates.items():
                    inputs[port][...] = results[output]
        return [None if at in updates else result for at, result in enumerate(results)]


class CpuBackend:
    name = "CPU"

    def compile(self, graph: Graph, settings: Settings, history: dict[Any, Any]) -> CpuProgram:
        return CpuProgram(graph, settings.ends_in_verdict)

    def compile_together(self, graphs: Sequence[Graph], settings: Settings) -> list[CpuProgram]:
        return [self.compile(graph, settings, {}) for graph in graphs]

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
