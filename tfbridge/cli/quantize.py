"""Write a float model as a bundle whose products and convolutions run in int8.

Usage: tfbridge quantize MODEL OUT --inputs FILE.npz [--keep PATTERN] [--keep_worst N]

The inputs should be like those that the model will meet: each activation's range is measured on them.
The report gives each output's error against the float model on the same inputs, and the layers that add
most to it. Finding those runs up to 8 samples once for each layer; --worst 0 leaves that out.

Examples:
  tfbridge quantize model.keras model.safetensors --inputs batch.npz
  tfbridge quantize saved_model/ model.safetensors --inputs batch.npz --keep_worst 4 --keep '*classifier*'
"""

import fnmatch
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from absl import flags

from tfbridge.cli.command import (
    CommandError,
    Result,
    UsageError,
    define_options,
    expect_arguments,
    guess,
    listing,
    read_options,
)
from tfbridge.cli.files import output_path
from tfbridge.cli.inputs.archive import read_arrays
from tfbridge.cli.models import Model, define_model_flags, open_model
from tfbridge.cli.models.base import leaves
from tfbridge.cli.terminal import counting, format_bytes, plural, say, table, working
from tfbridge.ir import Array
from tfbridge.ir.comparison import distance
from tfbridge.runtime import bundle
from tfbridge.runtime.quantization.calibration import calibrate
from tfbridge.runtime.quantization.layers import Layer, find_layers
from tfbridge.runtime.quantization.rewriting import quantized
from tfbridge.translate import Subgraph

BATCH = 8
"""Samples run so many at a time, since calibration holds every layer's input."""

Batch = Sequence[Array]


@dataclass
class LayerError:
    name: str
    error: float
    """The largest error of an output when this layer alone is in int8."""
    kept_in_float: bool


@dataclass
class Quantization(Result):
    model: str
    path: str
    bytes: int
    float_bytes: int
    int8_layers: int
    kept_in_float: list[str]
    errors: dict[str, float]
    """By output: the relative L2 error, or for integers the share of elements that differ."""
    worst_layers: list[LayerError]
    notes: list[str]

    def show(self) -> None:
        say(f"Model:  {self.model}")
        say(f"Layers: {self.int8_layers} in int8, {len(self.kept_in_float)} kept in float\n")
        table(
            ("Output", ">Error against float"),
            ((name, f"{error:.2%}") for name, error in self.errors.items()),
        )
        if self.worst_layers:
            say()
            rows = ((x.name, f"{x.error:.2%}", "kept in float" * x.kept_in_float) for x in self.worst_layers)
            table(("Layer", ">Error by itself", ""), rows)
        sizes = f"{format_bytes(self.bytes)}, from {format_bytes(self.float_bytes)}"
        say("\n".join(["", *self.notes, f"Wrote {self.path}, {sizes}"]))


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_string("inputs", None, "An .npz file with samples by input name.", flag_values=values)
    text = "Keep a layer in float, by its name or a pattern with *. Repeat it for others."
    flags.DEFINE_multi_string("keep", [], text, flag_values=values)
    text = "Also keep this many of the layers that add most to the error."
    flags.DEFINE_integer("keep_worst", 0, text, lower_bound=0, flag_values=values)
    flags.DEFINE_integer("worst", 5, "How many of those to list.", lower_bound=0, flag_values=values)
    define_model_flags(values)
    define_options(values, "backend", "device", "memory_limit")


def execute(arguments: Sequence[str], values: flags.FlagValues) -> Quantization:
    source, target = expect_arguments(arguments, "MODEL", "OUT")
    if not values.inputs:
        raise UsageError("--inputs is missing. Ranges cannot be measured on made-up samples.")
    options, path = read_options(values), output_path(target, source, values.inputs)
    model = open_model(source, values)
    batches = _batches(model, values.inputs)
    with working(f"Reading {model.location}"), tempfile.TemporaryDirectory() as folder:
        model.export(exported := Path(folder, "float.safetensors"), model.inputs, None)
        contents, float_bytes = bundle.read(exported), exported.stat().st_size
        every = _layers(model, contents)
    layers = [layer for layer in every if layer.name not in _named(every, values.keep)]
    if len(layers) <= values.keep_worst:
        raise UsageError(f"That would keep the model's {plural(len(every), 'layer')} in float.")

    with working("Measuring ranges"):
        trial = _Trial(contents, layers, batches, options)
    ranked = trial.ranked(layers) if values.worst or values.keep_worst else []
    kept = {layer for layer, _ in ranked[: values.keep_worst]}
    layers = [layer for layer in layers if layer not in kept]
    with working("Comparing with the float model"):
        result = trial.with_int8(layers)
        errors = trial.errors(result, len(batches))
    bundle.write(path, result)
    return Quantization(
        model=str(model.location),
        path=str(path),
        bytes=path.stat().st_size,
        float_bytes=float_bytes,
        int8_layers=len(layers),
        kept_in_float=[layer.name for layer in every if layer not in layers],
        errors=dict(zip(model.output_names, errors)),
        worst_layers=[LayerError(x.name, e, x in kept) for x, e in ranked[: max(values.worst, len(kept))]],
        notes=model.notes
        + ["Layers inside loops and conditions stay in float."] * _has_bodies(contents.subgraph),
    )


def _batches(model: Model, path: str) -> list[Batch]:
    given = read_arrays(path, model.inputs)
    if missing := [port.name for port in model.inputs if port.name not in given]:
        raise CommandError(f"{path} has no {listing(missing)}. Calibration needs samples of every input.")
    arrays = [given[port.name] for port in model.inputs]
    if empty := [name for name, array in given.items() if not array.size]:
        raise CommandError(f"{path} has no samples of {listing(empty)}.")
    takes_any_batch = all(port.shape and port.shape[0] is None for port in model.inputs)
    if not takes_any_batch or len({len(array) for array in arrays}) > 1:
        return [arrays]
    return [[array[start : start + BATCH] for array in arrays] for start in range(0, len(arrays[0]), BATCH)]


def _layers(model: Model, contents: bundle.Contents) -> list[Layer]:
    if contents.variables:
        raise CommandError(f"{model.location} writes variables. Quantise a function that only reads them.")
    layers = find_layers(contents)
    if not layers:
        where = " outside its loops and conditions" * _has_bodies(contents.subgraph)
        raise CommandError(f"{model.location} has no product or convolution with float weights{where}.")
    for layer in layers:
        if not np.isfinite(layer.weights).all():
            raise CommandError(f"The weights of {layer.name!r} hold NaN or infinity.")
    return layers


def _has_bodies(subgraph: Subgraph) -> bool:
    attrs = (value for node in subgraph.nodes for value in node.attrs.values())
    return any(
        isinstance(x, Subgraph) for value in attrs for x in (value if isinstance(value, tuple) else [value])
    )


def _named(layers: Sequence[Layer], patterns: Sequence[str]) -> set[str]:
    names, chosen = [layer.name for layer in layers], set()
    for pattern in patterns:
        if not (found := [name for name in names if name == pattern or fnmatch.fnmatchcase(name, pattern)]):
            raise UsageError(
                f"--keep {pattern} matches no layer.{guess(pattern, names)} The layers are {listing(names)}."
            )
        chosen.update(found)
    return chosen


class _Trial:
    """A calibrated model, of which any layers can be put in int8 and held to the float outputs."""

    def __init__(
        self,
        contents: bundle.Contents,
        layers: Sequence[Layer],
        batches: Sequence[Batch],
        options: Mapping[str, Any],
    ) -> None:
        self._contents, self._batches, self._options = contents, batches, options
        self._expected = self._outputs(contents, len(batches))
        self._limits = calibrate(contents, layers, batches, options)

    def with_int8(self, layers: Sequence[Layer]) -> bundle.Contents:
        return quantized(self._contents, layers, self._limits)

    def errors(self, contents: bundle.Contents, count: int) -> list[float]:
        """Of each output, over the first `count` batches."""
        joined = (
            [np.concatenate([x.reshape(-1) for x in parts]) for parts in zip(*outputs[:count])]
            for outputs in (self._outputs(contents, count), self._expected)
        )
        return [distance(actual, expected).error for actual, expected in zip(*joined)]

    def ranked(self, layers: Sequence[Layer]) -> list[tuple[Layer, float]]:
        steps = counting("Trying each layer by itself", len(layers))
        errors = [max(self.errors(self.with_int8([layers[at]]), 1)) for at in steps]
        return sorted(zip(layers, errors), key=lambda pair: -pair[1])

    def _outputs(self, contents: bundle.Contents, count: int) -> list[list[Array]]:
        positions = sorted(position for _, position in leaves(contents.structure))
        model = bundle.Bundle(replace(contents, structure=positions), **self._options)
        return [model(*batch) for batch in self._batches[:count]]
