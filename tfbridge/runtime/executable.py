"""The one door: every way in runs its clusters through `Executable.run`."""

from collections.abc import Sequence
from typing import Any

from tfbridge.backends.base import Program, Settings, WeightSet
from tfbridge.counters import count
from tfbridge.ir import TensorType
from tfbridge.passes import optimize
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend
from tfbridge.runtime.weights import Weight
from tfbridge.translate import Subgraph, host_ports, translate


class Executable:
    """A cluster with its programs, one for each signature that it has been called with."""

    def __init__(self, subgraph: Subgraph, options: Options, allow_tf32: bool = False) -> None:
        """`allow_tf32` is TensorFlow's own switch, which the option `precision` overrides."""
        self.subgraph, self.options = subgraph, options
        self.backend = open_backend(options)
        tf32 = allow_tf32 if options.precision is None else options.precision != "float32"
        self.settings = Settings(tf32, options.memory_limit)
        self._host_ports = sorted(host_ports(subgraph))
        self._programs: dict[Any, Program] = {}

    def run(self, inputs: Sequence[Any], weights: tuple[Weight, ...] = ()) -> list[Any]:
        """Return new arrays: NumPy's, or GPU arrays if any input is one. Inputs are not kept.

        Pass the same `weights` tuple for as long as no weight changes; that makes the call cheapest.

        Raises:
          InputError: The caller's shapes or values are wrong.
          BridgeError: The bridge cannot run this call, though TensorFlow might.
        """
        arrays = [*inputs, *(weight.array for weight in weights)]
        types = tuple(map(TensorType.of, arrays))
        values = {i: arrays[i].copy() for i in self._host_ports}
        key = types, tuple(value.tobytes() for value in values.values())
        if key not in self._programs:
            graph = optimize(translate(self.subgraph, types, values))
            self._programs[key] = self.backend.compile(graph, self.settings, {})
            count(cluster_compiles=1)
        resident = WeightSet(weight.resident(self.backend, self.settings) for weight in weights)
        outputs = self._programs[key].run(inputs, resident, to_host=True)
        sent, received = (sum(array.nbytes for array in group) for group in (inputs, outputs))
        count(cluster_runs=1, bytes_to_device=sent, bytes_to_host=received)
        return outputs
