"""Runs a cluster on operands that lie on the device, and writes its variables in place."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from tensorflow.core.framework.node_def_pb2 import NodeDef

from tfbridge.backends.writing import StateError, after_writing_state
from tfbridge.bridge.cluster.encapsulate import CONSTANT_WEIGHTS, decode
from tfbridge.bridge.device import in_place
from tfbridge.bridge.device.operands import (
    Operand,
    StatusIsSet,
    for_reading,
    for_writing,
    set_results,
    tensor_type,
)
from tfbridge.bridge.device.through_host import run_on_host
from tfbridge.bridge.execute.kernel import shared_cluster
from tfbridge.bridge.execute.weights import WeightBinding, record_of
from tfbridge.errors import InputError, OutOfMemoryError
from tfbridge.runtime.resident.blocks import Home
from tfbridge.runtime.weights import Weights

_UNBOUND: tuple[list[Any], Weights] = [], Weights()


class _BoundWeights:
    """The same Weights for as long as a kernel is given the same variables and constants."""

    def __init__(self, node: NodeDef, inputs: Sequence[int]) -> None:
        self._inputs, self._constants = inputs, set(node.attr[CONSTANT_WEIGHTS].list.i)
        self._on_host: WeightBinding | None = None
        self._last = _UNBOUND

    def weights(self, context: int, operands: Sequence[Operand]) -> Weights:
        each: list[Any] = [operand[3][0] and for_reading(operand) for operand in operands]
        if on_host := [at for at, variable in enumerate(each) if variable is None]:
            for at, weight in zip(on_host, self._held(context, operands, on_host).each):
                each[at] = weight
        last, weights = self._last
        if each != last:
            weights = Weights(each)
            self._last = each, weights
            for _, _, _, (block, _) in operands:
                if block:
                    block.tell_when_freed(self)
        return weights

    def forget(self) -> None:
        self._last = _UNBOUND

    def _held(self, context: int, operands: Sequence[Operand], positions: list[int]) -> Weights:
        """An empty tensor has no block either, so the positions may change."""
        inputs, binding = [self._inputs[at] for at in positions], self._on_host
        if binding is None or binding.inputs != inputs:
            dtypes = [tensor_type(*operands[at][1:3]).dtype for at in positions]
            constants = [number for number, at in enumerate(positions) if at in self._constants]
            binding = self._on_host = WeightBinding(inputs, dtypes, constants)
        records = (record_of(operands[at][0], operands[at][3][1], operands[at][2]) for at in positions)
        return binding.weights(context, b"".join(records))


class ClusterKernel:
    """An encapsulate node on one device."""

    def __init__(self, node: NodeDef, home: Home, inputs: Sequence[int] | None = None) -> None:
        """`inputs` says which of the running kernel's inputs feeds each of the node's, if they differ."""
        self._name, self._home = node.name, home
        self._argument_count = len(node.attr["Targs"].list.type)
        ports = self._argument_count + len(node.attr["Tweights"].list.type)
        self._inputs = range(ports) if inputs is None else inputs
        self._updates = in_place.updates_of(node)
        self._written = frozenset(self._updates.values())
        encapsulated = decode(node)
        # What is on the device already would lose by any trip to TensorFlow.
        options = replace(encapsulated.options, backend=home.name, device=home.gpu, offload="all")
        self._cluster = shared_cluster(replace(encapsulated, options=options), self._updates)
        count = len(node.attr["Tout"].list.type) + len(self._updates)
        self._outputs = [position for position in range(count) if position not in self._updates]
        self._weights = _BoundWeights(node, self._inputs[self._argument_count :])

    def run(self, context: int, status: int, operands: Sequence[Operand]) -> None:
        """A full GPU is an error: the way through the host would carry all of a model's state, every call."""
        try:
            self.run_on_backend(context, status, operands)
        except (InputError, StateError, OutOfMemoryError, MemoryError, StatusIsSet):
            raise
        except Exception as error:
            if self._cluster.options.strict:
                raise
            self._home.synchronize()  # Raises if the GPU has failed for good.
            self._cluster.note_fallback(self._name, error)
            run_on_host(self._cluster.original(), context, status, operands, self._outputs, self._updates)

    def run_on_backend(self, context: int, status: int, given: Sequence[Operand]) -> None:
        """Only a StateError leaves a variable changed."""
        operands, written, home = [given[index] for index in self._inputs], self._written, self._home
        arguments = [
            for_writing(operand, home) if port in written else for_reading(operand)
            for port, operand in enumerate(operands[: self._argument_count])
        ]
        weights = self._weights.weights(context, operands[self._argument_count :])
        results = self._cluster.executable().run(arguments, weights, to_host=False)
        with after_writing_state() if written else contextlib.nullcontext():
            set_results(context, status, [results[position] for position in self._outputs])
