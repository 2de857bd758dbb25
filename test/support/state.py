"""Clusters that update state, written by hand."""

import numpy as np

from tfbridge.ir.types import F32, I32
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.options import Options
from tfbridge.runtime.state import Variable
from tfbridge.translate import Port, Ref, Subgraph, TFNode

_ATTRS = {
    "Sum": {"keep_dims": False},
    "Shape": {"out_type": I32},
    "MatMul": {"transpose_a": False, "transpose_b": False},
    "GatherV2": {"batch_dims": 0},
}


def subgraph(inputs, lines, results=(), updates=None, weights=None):
    """`lines` are "name = Op a b" or (name, constant), and `updates` maps an input to its new value."""
    updates, nodes = updates or {}, []
    for line in lines:
        if isinstance(line, str):
            name, _, op, *reads = line.split()
            nodes.append(
                TFNode(name, op, tuple(map(Ref, reads)), {"T": F32, "Tindices": I32} | _ATTRS.get(op, {}))
            )
        else:
            name, value = line[0], np.asarray(line[1])
            nodes.append(TFNode(name, "Const", (), {"value": value, "dtype": value.dtype}))

    def ports(arrays):
        return tuple(Port(name, array.dtype, array.shape) for name, array in arrays.items())

    outputs = tuple(map(Ref, [*results, *updates.values()]))
    return Subgraph(
        ports(inputs), tuple(nodes), outputs, ports(weights or {}), dict(enumerate(updates, len(results)))
    )


class Step:
    """An executable with a Variable for each input that it updates."""

    def __init__(self, backend, inputs, lines, results=(), updates=None, **options):
        self.inputs, self.subgraph = inputs, subgraph(inputs, lines, results, updates)
        self.executable = Executable(self.subgraph, Options(backend=backend, **options))
        self.variables = {name: Variable.upload(self.executable.backend, inputs[name]) for name in updates}

    def operands(self, **changed):
        return list((self.inputs | self.variables | changed).values())

    def __call__(self, **changed):
        return self.executable.run(self.operands(**changed))

    def values(self):
        return {name: variable.read() for name, variable in self.variables.items()}

    @property
    def program(self):
        return self.executable.compiled(self.operands()).program


def checked_step(backend, **options):
    """Adds the rows of `table` that `ids` picks to `total`, and counts, unless an id is out of range."""
    inputs = {"ids": np.int32([0, 2]), "table": np.arange(12, dtype=F32).reshape(3, 4)}
    inputs |= {"total": np.zeros((2, 4), F32), "calls": np.zeros((), F32), "wide": np.zeros(5, F32)}
    lines = [("axis", np.int32(0)), ("one", np.float32(1)), "rows = GatherV2 table ids axis"]
    lines += [
        "sum = AddV2 total rows",
        "next = AddV2 calls one",
        "twice = AddV2 sum sum",
        "all = AddV2 wide next",
    ]
    return Step(
        backend, inputs, lines, ["twice"], {"total": "sum", "calls": "next", "wide": "all"}, **options
    )


def assert_whole(step):
    """The variables of a `checked_step` are all from one moment. Returns how many calls have counted."""
    values = step.values()
    calls = int(values["calls"])
    np.testing.assert_array_equal(values["total"], calls * step.inputs["table"][[0, 2]])
    np.testing.assert_array_equal(values["wide"], np.full(5, calls * (calls + 1) / 2))
    return calls
