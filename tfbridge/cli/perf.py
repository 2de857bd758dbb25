"""Time a model beside stock TensorFlow, and show where its time goes.

Usage: tfbridge perf MODEL [--shape NAME=SIZES] [--trace FILE.json]

A call is timed from arrays on the host to arrays on the host. Stock TensorFlow and jit_compile run on
the CPU, if TensorFlow is installed. A kernel's floor is the larger of its bytes at the speed of a large
copy and its operations at the speed of a large product, both measured on this GPU.

Examples:
  tfbridge perf saved_model/ --shape 64,224,224,3 --precision float16
  tfbridge perf model.safetensors --nobaselines --trace trace.json
"""

import resource
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from absl import flags

import tfbridge
from tfbridge.cli import names
from tfbridge.cli.calls import precision_of, recorded_calls
from tfbridge.cli.command import CommandError, Result, define_options, expect_arguments, read_options
from tfbridge.cli.files import output_path
from tfbridge.cli.inputs import Example, define_input_flags, describe, one_example
from tfbridge.cli.models import Model, define_model_flags, open_model
from tfbridge.cli.models.base import RefusedError
from tfbridge.cli.stock import has_tensorflow
from tfbridge.cli.terminal import format_bytes, format_time, plural, say, table, working
from tfbridge.cli.timing.device_work import ClusterTime, time_clusters
from tfbridge.cli.timing.latency import Latency, Span, time_calls, timed
from tfbridge.cli.timing.trace import write_trace

BASELINES = {"TensorFlow (CPU)": False, "jit_compile (CPU)": True}


@dataclass
class MemoryUse:
    device_peak_bytes: int | None
    """Weights included, once the model is compiled."""
    device_peak_bytes_while_compiling: int | None
    host_peak_bytes: int
    """Of the whole process, before the baselines run."""


@dataclass
class Performance(Result):
    model: str
    inputs: dict[str, str]
    batch: int
    backend: str
    precision: str
    latencies: list[Latency]
    clusters: list[ClusterTime]
    kernels_us: float | None
    copies_us: float | None
    memory: MemoryUse
    notes: list[str]
    trace: str | None

    def show(self) -> None:
        say(f"Model:   {self.model}\nInputs:  {describe(self.inputs)}")
        say(f"Backend: {self.backend}, float32 products in {self.precision}\n")
        ours = self.latencies[0].p50_us or 0.0
        rows = [
            (
                each.name,
                *map(format_time, (each.first_call_us, each.p50_us, each.p90_us, each.p99_us)),
                f"{each.rate:,.1f}/s",
                f"{(each.p50_us or 0) / ours:.2f}x",
                each.calls,
            )
            for each in self.latencies
            if not each.problem
        ]
        table(("", ">First call", ">p50", ">p90", ">p99", ">Rate", ">Time", ">Calls"), rows)
        for each in self.latencies:
            if each.problem:
                say(f"  {each.name} has no times. {each.problem}")
        if self.clusters:
            self._show_device_work()
        memory, on_device = self.memory, ""
        if memory.device_peak_bytes is not None:
            compiling = format_bytes(memory.device_peak_bytes_while_compiling or 0)
            on_device = (
                f"{format_bytes(memory.device_peak_bytes)} on the device ({compiling} while compiling), "
            )
        say(
            "\n".join(
                [f"\nPeak memory: {on_device}{format_bytes(memory.host_peak_bytes)} on the host", *self.notes]
            )
        )
        if self.trace:
            say(f"Wrote {self.trace}. Open it at https://ui.perfetto.dev")

    def _show_device_work(self) -> None:
        groups: dict[tuple[str, str, str], list[float]] = {}
        for cluster in self.clusters:
            for kernel in cluster.kernels:
                sums = groups.setdefault(
                    (kernel.kind, kernel.run_by, names.abridged(kernel.tf_nodes)), [0, 0, 0]
                )
                for place, amount in enumerate((1, kernel.microseconds, kernel.floor_us or 0)):
                    sums[place] += cluster.calls * kernel.runs * amount
        launches = int(sum(count for count, _, _ in groups.values()))
        say(f"\n{plural(launches, 'kernel')} in a call, each timed alone: {format_time(self.kernels_us)}")
        rows = [
            (
                format_time(time),
                f"{time / (self.kernels_us or 1):.0%}",
                format_time(floor or None),
                f"{time / floor:.1f}x" if floor else "-",
                kind if count == 1 else f"{kind} x{count}",
                run_by,
                tf_nodes,
            )
            for (kind, run_by, tf_nodes), (count, time, floor) in sorted(
                groups.items(), key=lambda g: -g[1][1]
            )
        ]
        table((">Time", ">Share", ">Floor", ">Over it", "Kind", "Run by", "TF nodes"), rows)
        if loops := [loop for cluster in self.clusters for loop in cluster.loops]:
            say("")
            table(
                (">Turns", ">A turn", "Loop"), [(x.turns, format_time(x.turn_us), x.tf_node) for x in loops]
            )

        def total(field: str) -> Any:
            return sum(cluster.calls * getattr(cluster, field) for cluster in self.clusters)

        say(
            f"\nCopies in a call: {format_bytes(total('bytes_to_device'))} to the device in "
            f"{format_time(total('to_device_us'))}, {format_bytes(total('bytes_to_host'))} to the host in "
            f"{format_time(total('to_host_us'))}"
        )


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("trace", None, "Write a trace that Perfetto opens to this file.", flag_values=values)
    flags.DEFINE_integer("calls", 200, "The most calls to time.", lower_bound=1, flag_values=values)
    flags.DEFINE_float("seconds", 10, "The most time to spend on them.", lower_bound=0, flag_values=values)
    text = "Also time stock TensorFlow and jit_compile, unless --nobaselines is passed."
    flags.DEFINE_bool("baselines", True, text, flag_values=values)
    define_input_flags(values)
    define_model_flags(values)
    define_options(values)


def execute(arguments: Sequence[str], values: flags.FlagValues) -> Performance:
    (path,) = expect_arguments(arguments, "MODEL")
    options = read_options(values)
    trace = None if values.trace is None else output_path(values.trace, path, values.inputs)
    model = open_model(path, values)
    example = one_example(model, values)
    call_model = partial(model.bridged(options), example.arrays)
    before = tfbridge.stats()
    with working("Compiling"), example.blamed():
        first = timed(call_model)
        tfbridge.wait_for_tuning()
        with recorded_calls() as calls:
            call_model()
    if tfbridge.stats().cluster_runs == before.cluster_runs:
        raise CommandError(
            "TensorFlow ran the whole model, so there is nothing to time. See tfbridge explain."
        )
    backend: Any = calls[0].executable.backend
    device = None if backend.name == "CPU" else backend.device
    peak_while_compiling = device and device.peak_bytes
    if device:
        device.peak_bytes = device.held_bytes
    spans = {"tfbridge": [first, *time_calls("tfbridge", call_model, values.calls, values.seconds)]}
    host_peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    memory = MemoryUse(device and device.peak_bytes, peak_while_compiling, host_peak)

    notes = [*model.notes, *example.notes]
    if tfbridge.stats().runtime_fallbacks > before.runtime_fallbacks:
        notes.append("TensorFlow ran a cluster in the bridge's place, and tfbridge's times include that.")
    if backend.name != "GPU":
        notes.append(f"The {backend.name} backend is a reference. Its times say nothing of a GPU's.")
    with working("Timing each kernel"):
        clusters = time_clusters(calls) if device else []
    latencies = [Latency.of("tfbridge", first, spans["tfbridge"][1:], example.batch)]
    if values.baselines and not has_tensorflow():
        notes.append("TensorFlow is not installed, so there is no baseline.")
    elif values.baselines:
        latencies += [_baseline(name, model, example, spans, values) for name in BASELINES]
    if trace:
        write_trace(trace, spans, clusters)
    return Performance(
        model=str(model.location),
        inputs=example.described,
        batch=example.batch,
        backend=backend.name,
        precision=precision_of(calls[0].executable),
        latencies=latencies,
        clusters=clusters,
        kernels_us=sum(c.calls * k.runs * k.microseconds for c in clusters for k in c.kernels)
        if clusters
        else None,
        copies_us=sum(c.calls * (c.to_device_us + c.to_host_us) for c in clusters) if clusters else None,
        memory=memory,
        notes=notes,
        trace=str(trace) if trace else None,
    )


def _baseline(
    name: str, model: Model, example: Example, spans: dict[str, list[Span]], values: flags.FlagValues
) -> Latency:
    """Also adds its calls to `spans`."""
    call_model = partial(model.stock(jit_compile=BASELINES[name]), example.arrays)
    try:
        with working(f"Starting {name}"):
            first = timed(call_model)
    except RefusedError as error:
        return Latency(name, problem=str(error)[:300])
    spans[name] = [first, *time_calls(name, call_model, values.calls, values.seconds)]
    return Latency.of(name, first, spans[name][1:], example.batch)
