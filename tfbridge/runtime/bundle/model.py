"""A loaded bundle: checks a call's inputs, runs it, and gives the results their structure."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from absl import logging

from tfbridge.backends.writing import StateError
from tfbridge.errors import BridgeError, InputError, ShapeError
from tfbridge.ir import Array, Shape, TensorType
from tfbridge.ir.types import format_shape
from tfbridge.runtime.bundle.contents import BundleError, Contents
from tfbridge.runtime.bundle.conversion import describe_dtype, from_python
from tfbridge.runtime.bundle.file import read, write
from tfbridge.runtime.bundle.flaws import find_flaw
from tfbridge.runtime.bundle.shapes import box_of
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.options import Options
from tfbridge.runtime.state import Variable, read_together
from tfbridge.runtime.warming.warm import Visit, make_ready, warm
from tfbridge.runtime.weights import Weight, Weights
from tfbridge.translate import Port, host_ports

_DLPACK_HOSTS = (1, 3)
"""DLPack's device types for ordinary and for pinned host memory."""


class Bundle:
    """An exported model. Call it with its inputs, by position or by name.

    If the model writes variables, each call updates the bundle's own, which stay on the backend.
    """

    def __init__(self, contents: Contents, **options: Any) -> None:
        # There is no TensorFlow to take the calls that would not pay.
        parsed = replace(Options.parse(options, precision=contents.precision), offload="all")
        self.input_names = contents.input_names
        self._ports = contents.subgraph.inputs
        self._structure = contents.structure
        arrays = {port.name: _weight(contents, port) for port in contents.subgraph.weights}
        subgraph = contents.stateful_subgraph()
        fixed = {port.name: arrays[port.name] for port in subgraph.weights}
        self._weights = Weights(map(Weight, fixed.values()))
        self._contents = replace(contents, weights=fixed, precision=parsed.precision)
        self._accepted: list[tuple[int, ...] | None] = [None] * len(self._ports)
        try:
            self._executable = Executable(subgraph, parsed, contents.allow_tf32, self.input_names)
        except Exception:
            _blame_the_file(find_flaw(contents.subgraph))
            raise
        backend, settings = self._executable.backend, self._executable.settings
        self._state = [
            Variable.upload(backend, arrays[x.weight], settings) for x in contents.variables.values()
        ]
        self._executable.resume(self._weights)

    @property
    def variables(self) -> dict[str, Array]:
        """By name, a NumPy copy of each variable that the bundle writes, all from one moment."""
        return dict(zip(self._contents.variables, read_together(self._state)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a bundle that goes on from here. If that fails or is interrupted, an old file stays."""
        contents = self._contents
        state = {contents.variables[name].weight: array for name, array in self.variables.items()}
        write(path, replace(contents, weights={**contents.weights, **state}))

    def warm(self, shape: Any = None, /, **shapes: Any) -> None:
        """Compile and tune for some shapes now, here and for later processes. It changes no variable.

        Args:
          shape: For each input that it fits. A size is a number, or a pair of the least and the most.
          shapes: By an input's name. An input whose values decide shapes takes an array.

        Without arguments, it waits until the programs of an earlier process's warming are all ready.
        """
        executable, weights = self._executable, self._weights
        if shape is None and not shapes:
            make_ready(executable.router, weights)
            return
        needs_values = host_ports(executable.subgraph)
        box, arrays = box_of(self.input_names, self._ports, needs_values, shape, shapes)
        arrays = {at: self._check(at, array) for at, array in arrays.items()}

        def visit(sizes: Sequence[Shape]) -> list[Visit]:
            types = [TensorType(np.dtype(port.dtype), each) for port, each in zip(self._ports, sizes)]  # type: ignore[arg-type]
            inputs = [arrays.get(at, type) for at, type in enumerate(types)]
            return executable.visits(inputs + self._state, weights, also_resident=True)

        for note in warm(box, visit).notes:
            logging.warning("tfbridge: %s", note)

    def __repr__(self) -> str:
        inputs = (f"{name}: {_describe(port)}" for name, port in zip(self.input_names, self._ports))
        return f"<tfbridge bundle ({', '.join(inputs)})>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != len(self._ports) or (args and isinstance(args[0], dict)):
            args = self._bind(args, kwargs)
        inputs = [self._check(position, value) for position, value in enumerate(args)] + self._state
        try:
            outputs = self._executable.run(inputs, self._weights)
        except (InputError, BridgeError, StateError, MemoryError):
            raise
        except Exception:
            _blame_the_file(self._flaw(inputs))
            raise
        return _arrange(self._structure, outputs)

    def _flaw(self, inputs: Sequence[Any]) -> str | None:
        subgraph, operands = self._executable.subgraph, [*inputs, *(w.array for w in self._weights.each)]
        known = {port: operands[port] for port in host_ports(subgraph) if type(operands[port]) is np.ndarray}
        return find_flaw(subgraph, list(map(TensorType.of, operands)), known)

    def _bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Any, ...]:
        """Put the inputs in order. Dicts give some by name, and the other arguments fill in the rest."""
        names = self.input_names
        if len(args) == 1 and isinstance(args[0], list | tuple) and len(args[0]) == len(names) and not kwargs:
            args = args[0]
        named = [pair for arg in args if isinstance(arg, Mapping) for pair in arg.items()]
        in_dicts = {name for name, _ in named}
        named += kwargs.items()
        positional = [arg for arg in args if not isinstance(arg, Mapping)]
        if len(positional) + len(named) < len(names):
            positional = [array for arg in positional for array in _arrays_in(arg)]
        expected = f"The bundle's inputs are {', '.join(names) or 'none'}."
        if len(positional) > len(names):
            raise TypeError(f"Too many inputs: {len(positional)}. {expected}")
        # Surplus arguments go to inputs that a dict names too, which is then reported.
        given = dict(zip(sorted(names, key=in_dicts.__contains__), positional))
        for name, value in named:
            if name in given or name not in names:
                raise TypeError(
                    f"The input {name!r} is {'given twice' if name in given else 'unknown'}. {expected}"
                )
            given[name] = value
        if missing := [name for name in names if name not in given]:
            raise TypeError(f"The input {missing[0]!r} is missing. {expected}")
        return tuple(given[name] for name in names)

    def _check(self, position: int, value: Any) -> Any:
        port = self._ports[position]
        if type(value) is not np.ndarray:
            if hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] not in _DLPACK_HOSTS:
                value = self._executable.backend.adopt(value)
            else:
                value = _to_numpy(value, port, self.input_names[position])
        if value.dtype != port.dtype:
            name, given = self.input_names[position], describe_dtype(value.dtype)
            raise InputError(f"The input {name!r} must be {port.dtype.name}, not {given}.")
        if value.shape != self._accepted[position]:
            _check_shape(self.input_names[position], port, tuple(value.shape))
            self._accepted[position] = value.shape
        return value


def _arrays_in(value: Any) -> list[Any]:
    """The arrays in nested lists and tuples. A list of Python numbers is itself one input."""
    if isinstance(value, list | tuple) and value:
        leaves = [leaf for item in value for leaf in _arrays_in(item)]
        if all(hasattr(leaf, "dtype") for leaf in leaves):
            return leaves
    return [value]


def _blame_the_file(flaw: str | None) -> None:
    """Without a flaw, the error being handled is a bug of ours, and must be seen as it is."""
    if flaw:
        raise BundleError(f"The bundle's graph is malformed: {flaw}.") from None


def _describe(port: Port) -> str:
    return port.dtype.name + (" of any shape" if port.shape is None else format_shape(port.shape))


def _weight(contents: Contents, port: Port) -> Array:
    array = contents.weights.get(port.name)
    if array is None or array.dtype != port.dtype or port.shape not in (None, array.shape):
        raise BundleError(f"The bundle lacks its weight {port.name!r}, {_describe(port)}.")
    return array


def _to_numpy(value: Any, port: Port, name: str) -> Array:
    """Python's numbers and lists take the input's dtype if they fit it. Arrays keep their own."""
    if _is_masked(value):
        raise InputError(f"The input {name!r} has masked entries, which a bundle cannot take. Fill them in.")
    try:
        if hasattr(value, "dtype"):
            return np.asarray(value)
        return from_python(value, np.dtype(port.dtype))  # type: ignore[arg-type]
    except (ValueError, OverflowError) as error:
        raise InputError(f"The input {name!r} is not a valid {port.dtype.name} array: {error}") from None


def _is_masked(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return not {float, int, bool}.issuperset(map(type, value)) and any(map(_is_masked, value))
    return isinstance(value, np.ma.MaskedArray) and bool(np.ma.is_masked(value))


def _check_shape(name: str, port: Port, shape: tuple[int, ...]) -> None:
    if port.shape is None:
        return
    wrong = [axis for axis, (size, seen) in enumerate(zip(port.shape, shape)) if size not in (None, seen)]
    if len(shape) != len(port.shape):
        fault = "the ranks differ"
    elif wrong:
        fault = f"dimension {wrong[0]} must be {port.shape[wrong[0]]}, not {shape[wrong[0]]}"
    else:
        return
    raise ShapeError(
        f"The input {name!r} does not fit the bundle: {fault}.\n"
        f"  expected: {_describe(port)} (rank {len(port.shape)})\n"
        f"  given:    {port.dtype.name}{format_shape(shape)} (rank {len(shape)})"
    )


def _arrange(structure: Any, outputs: Sequence[Any]) -> Any:
    if isinstance(structure, int):
        return outputs[structure]
    if structure is None:
        return None
    if isinstance(structure, dict):
        return {key: _arrange(item, outputs) for key, item in structure.items()}
    items = [_arrange(item, outputs) for item in structure]
    return getattr(structure, "_make", type(structure))(items)


def load(path: str | os.PathLike[str], **options: Any) -> Bundle:
    """Load a model that `tfbridge.export` wrote. Neither loading nor calling it needs TensorFlow.

    Returns:
      A callable that takes the inputs by position or name and returns the model's own structure: NumPy
      arrays for NumPy arrays, and GPU arrays for GPU arrays (DLPack).

    Raises:
      ValueError: The file is damaged, is not a bundle, is from a newer tfbridge, or is beyond a limit.
    """
    return Bundle(read(path), **options)
