"""The one door: every way in runs its clusters through `Executable.run`."""

import threading
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfbridge.backends.writing import StateLost
from tfbridge.counters import count
from tfbridge.ir import Array, TensorType
from tfbridge.runtime.compiled import Compiled
from tfbridge.runtime.compiler import Compiler, Request
from tfbridge.runtime.options import Options
from tfbridge.runtime.preparation import settings_for
from tfbridge.runtime.ranges.route import Route
from tfbridge.runtime.ranges.router import Router
from tfbridge.runtime.selection import open_backend
from tfbridge.runtime.state import Variable, state_lock
from tfbridge.runtime.stateful_call import require_usable, unaliased
from tfbridge.runtime.warming.resuming import resume
from tfbridge.runtime.warming.warm import Visit
from tfbridge.runtime.weights import Weights
from tfbridge.translate import Subgraph, host_ports

LEAST_STREAMED_BYTES = 8 << 20
"""Host inputs from this size on get a program of their own, which may overlap copying and computing."""
NO_WEIGHTS = Weights()

call_listeners: list[Callable[["Executable", Sequence[Any], Weights], None]] = []
"""Each hears of every call before it runs. The inputs' memory is theirs to read only until they return."""


class Executable:
    """A cluster with its programs: an exact one for the first signature, then ones for ranges of sizes."""

    def __init__(
        self, subgraph: Subgraph, options: Options, allow_tf32: bool = False, input_names: Sequence[str] = ()
    ) -> None:
        """`allow_tf32` is TensorFlow's own switch, which the option `precision` overrides.

        `input_names` are the user's names for the first inputs, where those differ from the subgraph's.
        """
        self.subgraph, self.options = subgraph, options
        self.backend = open_backend(options)
        self.settings = settings_for(options, allow_tf32)
        self._host_ports = sorted(host_ports(subgraph))
        self._updates = subgraph.updated_ports()
        names = [port.name for port in subgraph.inputs + subgraph.weights]
        names[: len(input_names)] = input_names
        self.router = Router(Compiler(subgraph, options, self.backend, self.settings), names)
        self._is_resumed, self._resuming = False, threading.Lock()

    def run(
        self, inputs: Sequence[Any], weights: Weights = NO_WEIGHTS, to_host: bool | None = None
    ) -> list[Any]:
        """Take NumPy arrays, the backend's own or Variables, and return new arrays.

        They are NumPy's if `to_host`, which by default is whether all inputs but the Variables are.
        A Variable that is given for a state port is updated in place, and the output for it is None.

        Raises:
          InputError: The caller's shapes or values are wrong.
          BridgeError: The bridge cannot run this call, though TensorFlow might.
          StateError: The call failed after it had begun to write. No other error leaves a Variable changed.
        """
        for listener in call_listeners:
            listener(self, inputs, weights)
        sent = [x.nbytes for x in inputs if type(x) is np.ndarray]
        variables = 0 if len(sent) == len(inputs) else sum([type(x) is Variable for x in inputs])
        if to_host is None:
            to_host = len(sent) + variables == len(inputs)
        streamed = to_host and len(sent) == len(inputs) and sum(sent) >= LEAST_STREAMED_BYTES
        if variables or weights.follow_variables:
            with state_lock(self.backend):
                require_usable(self.backend, inputs)
                weights.catch_up()
                route = self._route(inputs, weights, streamed)
                compiled, outputs = self._run_on_variables(route, inputs, weights, to_host)
        else:
            route = self._route(inputs, weights, streamed)
            compiled, outputs = route.run(inputs, weights, to_host)
        received = compiled.output_bytes * to_host
        if compiled.is_padded:
            received = to_host and sum([x.nbytes for x in outputs if x is not None])
            self.router.note_waste(route, weights)
        count(cluster_runs=1, bytes_to_device=sum(sent), bytes_to_host=received)
        return outputs

    def compiled(
        self, inputs: Sequence[Any], weights: Weights = NO_WEIGHTS, streamed: bool = False
    ) -> Compiled:
        """The program for exactly these sizes, which calls will take from now on.

        Where the data decides between programs, that takes a run, on copies of the Variables.
        """
        route = self.router.exact_route(self._request(inputs, weights, streamed), weights)
        if (compiled := route.entry.compiled(weights)).is_final:
            return compiled
        arrays = [self.backend.copy(x.memory) if type(x) is Variable else x for x in inputs]
        return route.run(arrays, weights, to_host=False)[0]

    def visits(self, inputs: Sequence[Any], weights: Weights, also_resident: bool) -> list[Visit]:
        """For warming: a call with these host arrays, whose types will do, and maybe with resident ones."""
        is_large = sum(x.nbytes for x in inputs) >= LEAST_STREAMED_BYTES and Variable not in map(type, inputs)
        ways = dict.fromkeys([is_large, *[False] * also_resident])
        return [Visit(self.router, self._request(inputs, weights, streamed), weights) for streamed in ways]

    def resume(self, weights: Weights) -> None:
        """Take up the programs that it was warmed with, as its first call would."""
        with self._resuming:
            if not self._is_resumed:
                self._is_resumed = True
                resume(self.router, weights)

    def _request(self, inputs: Sequence[Any], weights: Weights, streamed: bool) -> Request:
        self.resume(weights)
        types = tuple(map(TensorType.of, inputs)) + weights.types
        values = {port: self._host_value(port, inputs, weights).copy() for port in self._host_ports}
        return Request(types, values, tuple(self._in_place(inputs)), streamed)

    def _route(self, inputs: Sequence[Any], weights: Weights, streamed: bool) -> Route:
        signature = (
            weights.signature,
            streamed,
            tuple(self._in_place(inputs)),
            *[(x.dtype, x.shape) for x in inputs],
            *[self._host_value(port, inputs, weights).tobytes() for port in self._host_ports],
        )
        route = self.router.routes.get(signature)
        return route or self.router.new_route(signature, self._request(inputs, weights, streamed), weights)

    def _run_on_variables(
        self, route: Route, inputs: Sequence[Any], weights: Weights, to_host: bool
    ) -> tuple[Compiled, list[Any]]:
        written = set(self._in_place(inputs).values())
        arrays, weights = unaliased(self.backend, inputs, weights, written)
        for port in written:
            inputs[port].touch()
        try:
            return route.run(arrays, weights, to_host)
        except StateLost as error:
            for port in written:
                inputs[port].lose(str(error))
            raise

    def _in_place(self, inputs: Sequence[Any]) -> dict[int, int]:
        return {output: port for output, port in self._updates.items() if type(inputs[port]) is Variable}

    def _host_value(self, port: int, inputs: Sequence[Any], weights: Weights) -> Array:
        if port >= len(inputs):
            return weights.each[port - len(inputs)].array
        x = inputs[port]
        return np.asarray(x) if isinstance(x, np.ndarray | Variable) else self.backend.download(x)
