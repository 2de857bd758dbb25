"""Run an attention block through the plugin, and show what the bridge did.

Usage: tfbridge demo [--backend NAME]

It needs no model and no GPU. Without a GPU the answer comes from the CPU backend, a slow reference,
and the kernels are those that a GPU would launch.

Examples:
  tfbridge demo
  tfbridge demo --precision float16
"""

import statistics
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from absl import flags

import tfbridge
from tfbridge.cli import names
from tfbridge.cli.command import CommandError, Result, define_options, expect_arguments, read_options
from tfbridge.cli.stock import require_tensorflow
from tfbridge.cli.terminal import format_bytes, format_time, plural, say, table, working
from tfbridge.cli.tolerances import tolerance_for
from tfbridge.ir.comparison import distance
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

SIZES = {"GPU": (8, 512, 12, 64), "CPU": (2, 256, 4, 64), "INTERPRETER": (1, 32, 2, 16)}
"""Batch, tokens, heads and the depth of a head. The slower the backend, the smaller the block."""
TIMED_CALLS = 5


@dataclass
class DemoKernel:
    kind: str
    tf_nodes: list[str]
    bytes_moved: int


@dataclass
class Demo(Result):
    backend: str
    shape: list[int]
    heads: int
    compute_ops: int
    kernels: list[DemoKernel]
    bytes_unfused: int
    error: float
    tolerance: float
    first_call_us: float
    tfbridge_us: float
    tensorflow_us: float
    shape_error: str

    @property
    def exit_code(self) -> int:
        return int(not self.error <= self.tolerance)

    def show(self) -> None:
        batch, tokens, width = self.shape
        moved = sum(kernel.bytes_moved for kernel in self.kernels)
        on_gpu = self.backend == "GPU"
        say(f"An attention block: batch {batch}, {tokens} tokens, width {width}, {self.heads} heads, float32")
        say(
            f"Backend: {self.backend}"
            + ("" if on_gpu else " (a reference; `tfbridge doctor` checks the GPU)")
        )
        say(f"\n{self.compute_ops} TensorFlow ops were fused into {plural(len(self.kernels), 'GPU kernel')}:")
        rows = [(k.kind, format_bytes(k.bytes_moved), ", ".join(k.tf_nodes)) for k in self.kernels]
        table(("", ">", ""), rows)
        saved, unfused = 1 - moved / self.bytes_unfused, format_bytes(self.bytes_unfused)
        say(f"Memory traffic: {format_bytes(moved)}, down from {unfused}: {saved:.0%} saved")
        verdict = "ABOVE" if self.exit_code else "within"
        say(
            f"\nError against stock TensorFlow: {self.error:.1e}, {verdict} the limit of {self.tolerance:.0e}"
        )
        say(f"\nTime of a call, the median of {TIMED_CALLS}:")
        remark = (
            "with copies to and from the GPU" if on_gpu else "a reference's time, which says nothing of a GPU"
        )
        times = [
            ("stock TensorFlow", format_time(self.tensorflow_us), "on the CPU"),
            ("tfbridge", format_time(self.tfbridge_us), remark),
            ("its first call", format_time(self.first_call_us), "with compilation"),
        ]
        table(("", ">", ""), times)
        say(f"\nWhen shapes do not fit, as with a forgotten transpose:\n\n{self.shape_error}")


def define_flags(values: flags.FlagValues) -> None:
    define_options(values, "backend", "precision", "device")


def execute(arguments: Sequence[str], values: flags.FlagValues) -> Demo:
    expect_arguments(arguments)
    options: dict[str, Any] = read_options(values) | {"offload": "all", "strict": True}
    tf = require_tensorflow("The demo")
    backend = open_backend(Options(**options)).name
    batch, tokens, heads, depth = SIZES[backend]
    rng = np.random.default_rng(0)
    block = _attention_block(tf, rng, heads, depth)
    x = tf.constant(rng.standard_normal((batch, tokens, heads * depth), np.float32))

    with working("Running the block"):
        expected, _, tensorflow_us = _timed(lambda: block(x).numpy())
        runs = tfbridge.stats().cluster_runs
        tfbridge.enable(**options, resident=False)  # TensorFlow has started, whatever the environment asks.
        try:
            actual, first_call_us, tfbridge_us = _timed(lambda: block(x).numpy())
            if tfbridge.stats().cluster_runs == runs:
                raise CommandError("The block did not reach the bridge. Is TFBRIDGE_DISABLE set?")
        finally:
            tfbridge.disable()
        report = tfbridge.explain(block, x, **options)

    precision = options.get("precision") or ("tf32" if backend == "GPU" else "float32")
    return Demo(
        backend=backend,
        shape=x.shape.as_list(),
        heads=heads,
        compute_ops=sum(len(cluster.nodes) for cluster in report.clusters),
        kernels=[
            DemoKernel(k.kind, list(map(names.short, k.tf_nodes)), k.bytes_moved) for k in report.kernels
        ],
        bytes_unfused=sum(plan.bytes_unfused for plan in report.plans),
        error=distance(actual, expected).error,
        tolerance=tolerance_for(expected.dtype, precision),
        first_call_us=first_call_us,
        tfbridge_us=tfbridge_us,
        tensorflow_us=tensorflow_us,
        shape_error=_shape_error(tf, options),
    )


def _attention_block(tf: Any, rng: np.random.Generator, heads: int, depth: int) -> Any:
    width = heads * depth
    weights = {
        name: tf.Variable(rng.standard_normal((width, width), np.float32) / width**0.5) for name in "qkvo"
    }

    def block(x: Any) -> Any:
        def split_heads(name: str) -> Any:
            projected = tf.matmul(x, weights[name], name=name)
            split = tf.reshape(projected, [*x.shape[:2], heads, depth], name=f"{name}_split")
            return tf.transpose(split, [0, 2, 1, 3], name=f"{name}_heads")

        q, k, v = map(split_heads, "qkv")
        scale = tf.constant(depth**-0.5, name="scale")
        scores = tf.multiply(tf.matmul(q, k, adjoint_b=True, name="scores"), scale, name="scaled")
        context = tf.einsum("bhqk,bhkd->bqhd", tf.nn.softmax(scores, name="softmax"), v, name="context")
        joined = tf.reshape(context, x.shape, name="join_heads")
        return tf.add(x, tf.matmul(joined, weights["o"], name="output"), name="residual")

    return tf.function(block, autograph=False)


def _timed(call: Callable[[], Any]) -> tuple[Any, float, float]:
    """The result, and the microseconds of the first call and of a later one."""
    times = []
    for _ in range(1 + TIMED_CALLS):
        start = time.perf_counter()
        result = call()
        times.append((time.perf_counter() - start) * 1e6)
    return result, times[0], statistics.median(times[1:])


def _shape_error(tf: Any, options: dict[str, Any]) -> str:
    scores = tf.function(lambda q, k: tf.matmul(q, k, name="scores"), autograph=False)
    try:
        tfbridge.function(scores, **options)(tf.ones([2, 4, 128, 64]), tf.ones([2, 4, 128, 64]))
    except tfbridge.ShapeError as error:
        return str(error)
    raise CommandError("A product of shapes that do not fit raised no ShapeError.")
