"""Measures, with real TensorFlow and no GPU, what the bridge itself costs and what its profit rule assumes.

    python tools/overhead.py [calls] [per_cluster] [hand_back] [scaling] [host]

The time of a call is the best of many, taken in turns with what it is compared to. Other times are CPU time.
"""

import gc
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any
from unittest import mock

import numpy as np
import tensorflow as tf

import tfbridge
from tfbridge.backends.cpu import CpuBackend, CpuProgram
from tfbridge.bridge.cluster.encapsulate import OP, decode
from tfbridge.bridge.cluster.profit import Weigher
from tfbridge.ir import Graph, TensorType
from tfbridge.ir.types import F32
from tfbridge.runtime import profit
from tfbridge.runtime.options import Options
from tfbridge.runtime.planning import plan

Row = Sequence[Any]


class IdleProgram:
    """Stands for the GPU: it returns arrays of the right shapes and computes nothing."""

    def __init__(self, graph: Graph, *_: object) -> None:
        self.reads = CpuProgram(graph).reads
        self._results = [np.zeros(value.shape, value.dtype) for value in graph.outputs]

    def run(self, *_: object, **__: object) -> list[np.ndarray]:
        return list(self._results)


def best_times(
    *calls: Callable[[], object], rounds: int = 1000, clock: Callable[[], float] = time.perf_counter
) -> list[float]:
    """Microseconds: the 5th percentile, which one lucky call cannot move and a busy machine hardly does."""
    times = np.empty((rounds, len(calls)))
    for row in times:
        for column, call in enumerate(calls):
            start = clock()
            call()
            row[column] = clock() - start
    return list(np.percentile(times, 5, axis=0) * 1e6)


def cpu_seconds(call: Callable[[], Any]) -> tuple[float, Any]:
    gc.collect()
    start = time.process_time()
    result = call()
    return time.process_time() - start, result


def variable(*shape: int) -> tf.Variable:
    return tf.Variable(np.random.default_rng(0).standard_normal(shape, np.float32) / shape[0])


def perceptron(layers: int, width: int) -> tuple[Callable[[Any], Any], list[tf.Variable]]:
    weights = [variable(*shape) for _ in range(layers) for shape in ((width, width), (width,))]

    def model(x: Any) -> Any:
        for matrix, bias in zip(weights[::2], weights[1::2]):
            x = tf.nn.relu(tf.nn.bias_add(x @ matrix, bias))
        return x

    return model, weights


def traced(model: Callable[..., Any], *shapes: Sequence[int | None]) -> Any:
    function = tf.function(model, [tf.TensorSpec(shape) for shape in shapes], autograph=False)
    function.get_concrete_function()
    return function


def bridged(function: Any, **options: Any) -> Any:
    result = tfbridge.function(function, backend="CPU", **options)
    result.get_concrete_function()
    return result


def _only_reading(weights: list[tf.Variable]) -> Callable[[Any], Any]:
    """What TensorFlow does for a bridged model besides the encapsulate op: it reads each weight."""
    return lambda x: tf.shape_n([x, *weights])[0]


def calls() -> Iterator[Row]:
    """What the plugin adds to a first call, and the encapsulate op to each call, with an idle backend."""
    yield (
        "Weights",
        "First call, stock (ms)",
        "Bridged (ms)",
        "Call, stock (µs)",
        "Reads alone (µs)",
        "Bridged (µs)",
    )
    x = tf.ones([1, 16])
    for warm, layers in ((False, 1), (True, 1), (True, 150)):
        model, weights = perceptron(layers, 16)
        stock, ours = traced(model, [None, 16]), bridged(traced(model, [None, 16]))
        reads = traced(_only_reading(weights), [None, 16])
        runs = tfbridge.stats().cluster_runs
        with mock.patch.object(CpuBackend, "compile", IdleProgram):
            first = [cpu_seconds(partial(function, x))[0] * 1e3 for function in (stock, ours)]
            each = best_times(*(partial(function, x) for function in (stock, reads, ours)))
        assert tfbridge.stats().cluster_runs > runs
        if warm:
            yield 2 * layers, *first, *each


def hand_back() -> Iterator[Row]:
    """A call at batch 1 of a model whose batch size is unknown, which the encapsulate op hands back."""
    yield "Layers x width", "Stock (µs)", "Bridged (µs)", "Loss (%)"
    for layers, width in ((1, 256), (3, 128), (3, 256), (20, 64)):
        model, _ = perceptron(layers, width)
        stock, ours = (traced(model, [None, width]) for _ in range(2))
        ours = bridged(ours, offload="profitable")
        x, runs = tf.ones([1, width]), tfbridge.stats().cluster_runs
        with mock.patch.object(profit, "host_cores", lambda: 1):
            before, after = best_times(partial(stock, x), partial(ours, x))
            ours(tf.ones([4096, width]))
        assert tfbridge.stats().cluster_runs == runs + 1
        yield f"{layers} x {width}", before, after, 100 * (after / before - 1)


def per_cluster() -> Iterator[Row]:
    """What one more small cluster adds to a call, over TensorFlow running its one op."""
    yield "Run by an idle backend (µs)", "Handed back (µs)"
    count, x = 50, tf.ones([16])
    model = _repeated(lambda x: tf.raw_ops.DeepCopy(x=tf.nn.leaky_relu(x)), count)
    stock, idle = traced(model, [None]), bridged(traced(model, [None]))
    handed_back = bridged(traced(model, [None]), offload="profitable")
    with (
        mock.patch.object(CpuBackend, "compile", IdleProgram),
        mock.patch.object(Weigher, "losses", return_value={}),
    ):
        times = best_times(partial(stock, x), partial(idle, x), partial(handed_back, x))
    yield [(time - times[0]) / count for time in times[1:]]


def residual_chain(node_count: int) -> tf.compat.v1.GraphDef:
    """Blocks of ten nodes: a product with its own weight, a normalisation and a residual sum."""
    with tf.Graph().as_default() as graph:
        x, axis = tf.compat.v1.placeholder("float32", [8, 32]), tf.constant([1])
        for block in range(node_count // 10):
            y = tf.tanh(x @ tf.constant(float(block), shape=[32, 32]))
            y -= tf.reduce_mean(y, axis, keepdims=True)
            x += y / tf.sqrt(tf.reduce_sum(tf.square(y), axis, keepdims=True))
        tf.identity(x, "result")
    return graph.as_graph_def()


def scaling() -> Iterator[Row]:
    """The time to rewrite a graph, and to translate, optimise and schedule it for the GPU."""
    yield "Nodes", "Rewrite (s)", "µs a node", "Plan (s)", "µs a node"
    for node_count in (2_000, 20_000):
        graph_def = residual_chain(node_count)
        rewriting, result = cpu_seconds(partial(tfbridge.rewrite, graph_def, "result"))
        (subgraph,) = [decode(node).subgraph for node in result.node if node.op == OP]
        types = [TensorType(F32, (8, 32)), *[TensorType(F32, (32, 32))] * len(subgraph.weights)]
        planning, _ = cpu_seconds(partial(plan, subgraph, types, {}, Options(), False))
        count = len(graph_def.node)
        yield count, rewriting, rewriting / count * 1e6, planning, planning / count * 1e6


def _host_cases() -> Iterator[tuple[str, Callable[[Any], Any], Sequence[int], int]]:
    """A name, a step that keeps its input's shape, that shape, and how many steps are timed together."""
    yield "LeakyRelu, 16", tf.nn.leaky_relu, [16], 200
    for rows, width, steps in ((1, 16, 100), (1, 512, 20), (16, 128, 20), (64, 256, 10), (512, 1024, 2)):
        matrix = variable(width, width)
        yield f"MatMul, {rows} x {width} x {width}", lambda x, w=matrix: x @ w, [rows, width], steps
    for size, channels in ((8, 8), (56, 64)):
        filters = variable(3, 3, channels, channels)
        name, shape = f"Conv2D 3 x 3, {size} x {size} x {channels}", [1, size, size, channels]
        yield name, lambda x, w=filters: tf.nn.conv2d(x, w, 1, "SAME"), shape, 10
    for size in (128, 1024):
        bias = variable(size)
        yield f"Maximum, {size} x {size}", lambda x, b=bias: tf.maximum(x, b), [size, size], 10
        yield f"LeakyRelu, {size} x {size}", tf.nn.leaky_relu, [size, size], 10
        yield f"Softmax, {size} x {size}", tf.nn.softmax, [size, size], 10


def _repeated(step: Callable[[Any], Any], count: int) -> Callable[[Any], Any]:
    def model(x: Any) -> Any:
        for _ in range(count):
            x = step(x)
        return x

    return model


def _rule_time(function: Any, x: Any) -> float:
    """What the profit rule takes TensorFlow to need on one core."""
    with mock.patch.object(profit, "estimate", wraps=profit.estimate) as estimate:
        tfbridge.explain(function, x, offload="profitable")
    with mock.patch.object(profit, "host_cores", lambda: 1):
        return profit.estimate(*estimate.call_args.args).host


def host() -> Iterator[Row]:
    """One op in TensorFlow on one core: the slope between a chain of them and one twice as long."""
    yield "Op", "Measured (µs)", "The rule's estimate (µs)"
    for name, step, shape, count in _host_cases():
        x = tf.ones(shape)
        short, long = (traced(_repeated(step, n), shape) for n in (count, 2 * count))
        times = best_times(partial(short, x), partial(long, x), rounds=60, clock=time.process_time)
        yield name, (times[1] - times[0]) / count, _rule_time(step, x)


SECTIONS = {section.__name__: section for section in (calls, per_cluster, hand_back, scaling, host)}


def main(names: Sequence[str]) -> None:
    if not set(names) <= SECTIONS.keys():
        sys.exit(__doc__)
    # More threads would time the machine's scheduler.
    tf.config.threading.set_intra_op_parallelism_threads(1)
    tf.config.threading.set_inter_op_parallelism_threads(1)
    for name in names or SECTIONS:
        print(f"\n{SECTIONS[name].__doc__}\n")
        for number, row in enumerate(SECTIONS[name]()):
            print(
                "|", " | ".join(f"{x:,.1f}" if isinstance(x, float) else str(x) for x in row), "|", flush=True
            )
            if number == 0:
                print("|---" * len(row) + "|")


if __name__ == "__main__":
    main(sys.argv[1:])
