"""Small clusters written by hand, for tests that run where there is no TensorFlow."""

import numpy as np

from tfbridge.ir.types import F32, I32
from tfbridge.runtime.bundle.contents import Contents
from tfbridge.runtime.bundle.model import Bundle
from tfbridge.translate import Port, Ref, Subgraph, TFNode

PLAIN = {"transpose_a": False, "transpose_b": False}


def bundle(nodes, inputs, weights=None, dtype=F32, **options):
    """A bundle of (name, op, input names, attributes) that returns the last node's result."""
    weights = weights or {}
    made = tuple(
        TFNode(name, op, tuple(map(Ref, reads)), {"T": dtype} | attrs) for name, op, reads, attrs in nodes
    )
    subgraph = Subgraph(
        nodes=made,
        inputs=tuple(Port(name, dtype, None) for name in inputs),
        outputs=(Ref(made[-1].name),),
        weights=tuple(Port(name, array.dtype, array.shape) for name, array in weights.items()),
    )
    return Bundle(Contents(subgraph, tuple(inputs), 0, weights), **options)


def constant(name, values):
    return name, "Const", [], {"value": np.array(values, I32), "dtype": I32}


def doubling(dtype=F32, **options):
    return bundle([("twice", "AddV2", ["x", "x"], {})], ["x"], dtype=dtype, **options)


def perceptron(width=64, depth=3, **options):
    """softmax(tanh(... tanh(x @ w0) ... @ wn)), and the same in NumPy."""
    rng = np.random.default_rng(width)
    weights = {f"w{i}": rng.standard_normal((width, width), F32) / F32.type(width**0.5) for i in range(depth)}
    nodes, last = [], "x"
    for name in weights:
        nodes += [
            (f"{name}/dense", "MatMul", [last, name], PLAIN),
            (f"{name}/tanh", "Tanh", [f"{name}/dense"], {}),
        ]
        last = nodes[-1][0]

    def reference(x):
        for weight in weights.values():
            x = np.tanh(x @ weight)
        return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    return bundle([*nodes, ("out", "Softmax", [last], {})], ["x"], weights, **options), reference
