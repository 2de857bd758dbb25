"""Write a model as a bundle: one file that runs without TensorFlow.

Usage: tfbridge export MODEL OUT [--shape NAME=SIZES] [--feeds NAMES] [--outputs NAMES]

Unknown sizes stay unknown unless --shape fixes them. A model with an op that tfbridge cannot run is
refused; the message names the tensors for --feeds and --outputs that cut out the part that it can.

Examples:
  tfbridge export saved_model/ model.safetensors
  tfbridge export model.keras model.safetensors --precision float16 --shape '?,224,224,3'
  tfbridge export frozen.pb core.safetensors --feeds decoded --outputs logits
"""

import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from absl import flags

from tfbridge.cli.command import CommandError, Result, UsageError, define_options, expect_arguments
from tfbridge.cli.files import output_path
from tfbridge.cli.inputs import describe
from tfbridge.cli.inputs.shapes import parse_shapes
from tfbridge.cli.models import define_model_flags, open_model
from tfbridge.cli.terminal import format_bytes, format_port, say, working


@dataclass
class Export(Result):
    model: str
    path: str
    bytes: int
    inputs: dict[str, str]
    outputs: list[str]
    notes: list[str]

    def show(self) -> None:
        say(f"Model:   {self.model}\nInputs:  {describe(self.inputs)}\nOutputs: {', '.join(self.outputs)}")
        say("\n".join([*self.notes, f"Wrote {self.path}, {format_bytes(self.bytes)}"]))


def define_flags(values: flags.FlagValues) -> None:
    text = "Fix an input's shape, as NAME=?,128. A size of ? stays unknown. Repeat it for other inputs."
    flags.DEFINE_multi_string("shape", [], text, flag_values=values)
    define_model_flags(values)
    define_options(values, "precision")


def execute(arguments: Sequence[str], values: flags.FlagValues) -> Export:
    source, target = expect_arguments(arguments, "MODEL", "OUT")
    path = output_path(target, source)
    model = open_model(source, values)
    shapes, *others = parse_shapes(values.shape, model.inputs)
    if others:
        raise UsageError("--shape gives one input several shapes.")
    inputs = [replace(port, shape=shapes.get(port.name, port.shape)) for port in model.inputs]
    with working(f"Writing {path}"):
        try:
            model.export(path, inputs, values.precision)
        except CommandError:
            # Fixing a shape renames every tensor. The names for --feeds are in the plain model's refusal.
            if inputs != model.inputs:
                with tempfile.TemporaryDirectory() as folder:
                    model.export(Path(folder, path.name), model.inputs, values.precision)
            raise
    described = {port.name: format_port(port) for port in inputs}
    return Export(
        str(model.location), str(path), path.stat().st_size, described, model.output_names, model.notes
    )
