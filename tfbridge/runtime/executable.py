"""The one door: every way in runs its clusters through `Executable.run`."""

import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfbridge.counters import count
from tfbridge.errors import BridgeError, OutOfMemoryError
from tfbridge.ir import Array, TensorType
from tfbridge.runtime.compiled import Compiled
from tfbridge.runtime.options import Options
from tfbridge.runtime.preparation import prepare, settings_for
from tfbridge.runtime.selection import open_backend
from tfbridge.runtime.weight_work import Recipes
from tfbridge.runtime.weights import Weights
from tfbridge.translate import Subgraph, host_ports

MOST_PROGRAMS = 64
LEAST_STREAMED_BYTES = 8 << 20
"""Host inputs from this size on get a program of their own, which may overlap copying and computing."""
NO_WEIGHTS = Weights()

call_listeners: list[Callable[["Executable", Sequence[Any], Weights], None]] = []
"""Each hears of every call before it runs. The inputs' memory is theirs to read only until they return."""


@dataclass(slots=True)
class _Entry:
    outcome: Compiled | tuple[type[BridgeError], str]
    """A refusal is kept too, so that a call that TensorFlow must run is not translated each time."""
    last_use: int


class Executable:
    """A cluster with its programs, one for each of the signatures that it was last called with."""

    def __init__(self, subgraph: Subgraph, options: Options, allow_tf32: bool = False) -> None:
        """`allow_tf32` is TensorFlow's own switch, which the option `precision` overrides."""
        self.subgraph, self.options = subgraph, options
        self.backend = open_backend(options)
        self.settings = settings_for(options, allow_tf32)
        self._host_ports = sorted(host_ports(subgraph))
        self._entries: dict[Hashable, _Entry] = {}
        self._clock = itertools.count()
        self._history: dict[Any, Any] = {}
        self._recipes = Recipes()
        self._compiling = threading.Lock()

    def run(self, inputs: Sequence[Any], weights: Weights = NO_WEIGHTS) -> list[Any]:
        """Take NumPy arrays or the backend's own, and return new ones: NumPy's if all inputs are.

        Raises:
          InputError: The caller's shapes or values are wrong.
          BridgeError: The bridge cannot run this call, though TensorFlow might.
        """
        for listener in call_listeners:
            listener(self, inputs, weights)
        sent = [x.nbytes for x in inputs if type(x) is np.ndarray]
        to_host = len(sent) == len(inputs)
        compiled = self.compiled(inputs, weights, to_host and sum(sent) >= LEAST_STREAMED_BYTES)
        outputs = compiled.run(inputs, weights, to_host)
        count(cluster_runs=1, bytes_to_device=sum(sent), bytes_to_host=compiled.output_bytes * to_host)
        return outputs

    def compiled(
        self, inputs: Sequence[Any], weights: Weights = NO_WEIGHTS, streamed: bool = False
    ) -> Compiled:
        """The program for these inputs' signature. However many threads ask, it is compiled once."""
        key = [weights.signature, streamed, *[(x.dtype, x.shape) for x in inputs]]
        values = {port: self._host_value(port, inputs, weights) for port in self._host_ports}
        signature = (*key, *[value.tobytes() for value in values.values()])
        entry = self._entries.get(signature)
        if entry is None:
            with self._compiling:
                entry = self._entries.get(signature) or self._add(
                    signature, inputs, weights, values, streamed
                )
        entry.last_use = next(self._clock)
        if isinstance(entry.outcome, tuple):
            kind, message = entry.outcome
            raise kind(message)
        return entry.outcome

    def _host_value(self, port: int, inputs: Sequence[Any], weights: Weights) -> Array:
        if port >= len(inputs):
            return weights.each[port - len(inputs)].array
        return inputs[port] if type(inputs[port]) is np.ndarray else self.backend.download(inputs[port])

    def _add(
        self,
        signature: Hashable,
        inputs: Sequence[Any],
        weights: Weights,
        values: dict[int, Array],
        streamed: bool,
    ) -> _Entry:
        types = [TensorType(x.dtype, x.shape) for x in [*inputs, *(w.array for w in weights.each)]]
        own_values = {port: value.copy() for port, value in values.items()}
        try:
            prepared = prepare(self.subgraph, types, own_values, self.options)
            settings = replace(self.settings, streamed=streamed)
            entry = _Entry(Compiled(prepared, self.backend, settings, self._history, self._recipes), 0)
            count(cluster_compiles=1)
        except OutOfMemoryError:
            raise
        except BridgeError as error:
            entry = _Entry((type(error), str(error)), 0)
        if len(self._entries) >= MOST_PROGRAMS:
            del self._entries[min(self._entries, key=lambda key: self._entries[key].last_use)]
        self._entries[signature] = entry
        return entry
