"""The one door: every way in runs its clusters through `Executable.run`."""

import functools
import itertools
import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from tfbridge.backends.writing import StateLost
from tfbridge.counters import count
from tfbridge.errors import BridgeError, OutOfMemoryError, UnsupportedError
from tfbridge.ir import Array, TensorType
from tfbridge.passes import Judge
from tfbridge.runtime.compiled import Compiled
from tfbridge.runtime.options import Options
from tfbridge.runtime.preparation import prepare, settings_for
from tfbridge.runtime.selection import open_backend
from tfbridge.runtime.state import Variable, state_lock
from tfbridge.runtime.stateful_call import require_usable, unaliased
from tfbridge.runtime.variants import Variants
from tfbridge.runtime.weight_work import Recipes
from tfbridge.runtime.weights import Weights
from tfbridge.translate import Subgraph, host_ports

MOST_PROGRAMS = 64
LEAST_STREAMED_BYTES = 8 << 20
"""Host inputs from this size on get a program of their own, which may overlap copying and computing."""
NO_WEIGHTS = Weights()

call_listeners: list[Callable[["Executable", Sequence[Any], Weights], None]] = []
"""Each hears of every call before it runs. The inputs' memory is theirs to read only until they return."""


_Outcome = Compiled | tuple[type[BridgeError], str]
"""A refusal is kept too, so that a call that TensorFlow must run is not translated each time."""


@dataclass(slots=True)
class _Entry:
    variants: Variants[_Outcome]
    last_use: int


class Executable:
    """A cluster with its programs, for each of the signatures that it was last called with."""

    def __init__(self, subgraph: Subgraph, options: Options, allow_tf32: bool = False) -> None:
        """`allow_tf32` is TensorFlow's own switch, which the option `precision` overrides."""
        self.subgraph, self.options = subgraph, options
        self.backend = open_backend(options)
        self.settings = settings_for(options, allow_tf32)
        self._host_ports = sorted(host_ports(subgraph))
        self._updates = subgraph.updated_ports()
        self._entries: dict[Hashable, _Entry] = {}
        self._clock = itertools.count()
        self._history: dict[Any, Any] = {}
        self._recipes = Recipes()
        self._compiling = threading.Lock()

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
                compiled = self.compiled(inputs, weights, streamed)
                outputs = self._run_on_variables(compiled, inputs, weights, to_host)
        else:
            compiled = self.compiled(inputs, weights, streamed)
            outputs = compiled.run(inputs, weights, to_host)
        count(cluster_runs=1, bytes_to_device=sum(sent), bytes_to_host=compiled.output_bytes * to_host)
        return outputs

    def _run_on_variables(
        self, compiled: Compiled, inputs: Sequence[Any], weights: Weights, to_host: bool
    ) -> list[Any]:
        written = set(self._in_place(inputs).values())
        arrays, weights = unaliased(self.backend, inputs, weights, written)
        for port in written:
            inputs[port].touch()
        try:
            return compiled.run(arrays, weights, to_host)
        except StateLost as error:
            for port in written:
                inputs[port].lose(str(error))
            raise

    def _in_place(self, inputs: Sequence[Any]) -> dict[int, int]:
        return {output: port for output, port in self._updates.items() if type(inputs[port]) is Variable}

    def compiled(
        self, inputs: Sequence[Any], weights: Weights = NO_WEIGHTS, streamed: bool = False
    ) -> Compiled:
        """The program for this signature and these weights. However many threads ask, it is compiled once."""
        key = [
            weights.signature,
            streamed,
            tuple(self._in_place(inputs)),
            *[(x.dtype, x.shape) for x in inputs],
        ]
        values = {port: self._host_value(port, inputs, weights) for port in self._host_ports}
        signature = (*key, *[value.tobytes() for value in values.values()])
        entry = self._entries.get(signature)
        outcome = entry.variants.known_to_suit(weights) if entry else None
        if entry is None or outcome is None:
            build = functools.partial(self._compile, inputs, weights, values, streamed)
            with self._compiling:
                entry = self._entries.get(signature) or self._add(signature)
                outcome = entry.variants.choose(weights, build)
        entry.last_use = next(self._clock)
        if isinstance(outcome, tuple):
            kind, message = outcome
            raise kind(message)
        return outcome

    def _host_value(self, port: int, inputs: Sequence[Any], weights: Weights) -> Array:
        if port >= len(inputs):
            return weights.each[port - len(inputs)].array
        x = inputs[port]
        return np.asarray(x) if isinstance(x, np.ndarray | Variable) else self.backend.download(x)

    def _add(self, signature: Hashable) -> _Entry:
        if len(self._entries) >= MOST_PROGRAMS:
            del self._entries[min(self._entries, key=lambda key: self._entries[key].last_use)]
        entry = self._entries[signature] = _Entry(Variants(self._recipes), next(self._clock))
        return entry

    def _compile(
        self, inputs: Sequence[Any], weights: Weights, values: dict[int, Array], streamed: bool, judge: Judge
    ) -> _Outcome:
        types = [TensorType(x.dtype, x.shape) for x in [*inputs, *(w.stored for w in weights.each)]]
        own_values = {port: value.copy() for port, value in values.items()}
        try:
            in_place = {output: self.subgraph.updates[output] for output in self._in_place(inputs)}
            subgraph = replace(self.subgraph, updates=in_place)
            prepared = prepare(subgraph, types, own_values, self.options, judge=judge)
            for output in in_place.keys() - prepared.main.updates.keys():
                raise UnsupportedError(
                    f"The variable '{in_place[output]}' is {types[self._updates[output]]}, "
                    f"and so cannot take {prepared.main.outputs[output].type} in place."
                )
            settings = replace(self.settings, streamed=streamed)
            compiled = Compiled(prepared, self.backend, settings, self._history, self._recipes)
        except OutOfMemoryError:
            raise
        except BridgeError as error:
            return type(error), str(error)
        count(cluster_compiles=1)
        return compiled
