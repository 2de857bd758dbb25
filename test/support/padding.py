"""Runs a cluster with its inputs' axes padded and poisoned, on NumPy, to test the rules for padding."""

import contextlib
import math
from dataclasses import replace

import numpy as np

from tfbridge.errors import InputError
from tfbridge.ir import TensorType, evaluate, verify
from tfbridge.ir.types import INTEGERS
from tfbridge.runtime.executable import call_listeners
from tfbridge.translate import Given, NeedsExact, Sizing, host_ports, translate_sized


@contextlib.contextmanager
def calls():
    """Collects each call's subgraph, with its inputs and then its weights."""
    heard = []

    def hear(executable, inputs, weights):
        arrays = [np.array(x) for x in [*inputs, *(weight.array for weight in weights.each)]]
        heard.append((replace(executable.subgraph, updates={}), arrays))

    call_listeners.append(hear)
    try:
        yield heard
    finally:
        call_listeners.remove(hear)


def poisoned(x, size):
    poison = np.iinfo(x.dtype).max if x.dtype in INTEGERS else np.nan
    return np.concatenate([x.reshape(-1), np.full(size - x.size, poison).astype(x.dtype)])


def run_padded(subgraph, arrays, given):
    """The outputs, and those of the `given` axes that stayed padded. No outputs if the program declines."""
    given = {place: arrays[place.port].shape[place.axis] for place in given}
    values = {port: arrays[port] for port in host_ports(subgraph)}
    while True:
        bounds = {place: size + 1 + size % 3 for place, size in given.items()}
        types = [
            TensorType(x.dtype, tuple(bounds.get(Given(port, axis), n) for axis, n in enumerate(x.shape)))
            for port, x in enumerate(arrays)
        ]
        try:
            graph, sizes = translate_sized(subgraph, types, values, Sizing(bounds))
            break
        except NeedsExact as need:
            if not need.causes & given.keys():
                return None, set()
            given = {place: size for place, size in given.items() if place not in need.causes}
    verify(graph)
    if sizes.asks or not sizes.admits(given):
        return None, set()
    operands = [
        poisoned(x, types[at].size) if at in sizes.padded_inputs else x for at, x in enumerate(arrays)
    ]
    inputs, weights = operands[: len(subgraph.inputs)], operands[len(subgraph.inputs) :]
    try:
        outputs = evaluate(graph, inputs + [sizes.argument(given)] * bool(sizes.arguments), weights)
    except InputError:
        return None, set()
    counts = outputs.pop() if sizes.counted else ()
    for at, shape in sizes.shapes(given, counts).items():
        outputs[at] = outputs[at][: math.prod(shape)].reshape(shape)
    return outputs, set(given)


def axes_by_size(subgraph, arrays):
    """The inputs' axes that could be padded, grouped by their size."""
    groups = {}
    for port, x in enumerate(arrays[: len(subgraph.inputs)]):
        for axis, size in enumerate(x.shape):
            if x.size:
                groups.setdefault(size, set()).add(Given(port, axis))
    return groups
