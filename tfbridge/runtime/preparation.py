"""The steps from a cluster and a signature to the graphs that a backend compiles."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tfbridge.backends.base import Settings
from tfbridge.errors import NotProfitable
from tfbridge.ir import Array, Graph, TensorType
from tfbridge.ir.collector import collector_paused
from tfbridge.ir.types import DTYPE_BY_NAME
from tfbridge.passes import Judge, optimize, order_sums, split_weight_work, trust_weights
from tfbridge.passes.optimizations.pipeline import Observer
from tfbridge.runtime import profit
from tfbridge.runtime.checks import Checks
from tfbridge.runtime.options import Options
from tfbridge.translate import ALL, Sizes, Sizing, Subgraph, translate_sized


@dataclass(frozen=True)
class Prepared:
    translated: Graph
    sizes: Sizes
    optimized: Graph
    checks: Checks
    weight_work: Graph
    main: Graph


def settings_for(options: Options, allow_tf32: bool) -> Settings:
    """`allow_tf32` is TensorFlow's own switch, which the option `precision` overrides."""
    tf32 = allow_tf32 if options.precision is None else options.precision != "float32"
    return Settings(tf32, options.memory_limit)


@collector_paused()
def prepare(
    subgraph: Subgraph,
    types: Sequence[TensorType],
    host_values: Mapping[int, Array],
    options: Options,
    observe: Observer | None = None,
    judge: Judge = trust_weights,
    sizing: Sizing | None = None,
) -> Prepared:
    """Without `sizing`, only the counted sizes are padded."""
    sizing = sizing or Sizing()
    translated, sizes = translate_sized(subgraph, types, host_values, sizing)
    if observe:
        observe("translate", translated)
    # A range is judged by each call's own sizes, and a call that has begun is finished.
    is_whole_call = not (sizing.bounds or sizes.asks or sizing.exact is ALL)
    if options.offload == "profitable" and is_whole_call and (reason := profit.loss(translated)):
        raise NotProfitable(f'With offload="profitable", {reason}.')
    half = DTYPE_BY_NAME[options.precision] if options.precision in ("float16", "bfloat16") else None
    optimized = optimize(translated, half, observe, judge)
    if options.deterministic:
        optimized = order_sums(optimized)
    checks = Checks(optimized)
    return Prepared(translated, sizes, optimized, checks, *split_weight_work(checks.with_verdict()))
