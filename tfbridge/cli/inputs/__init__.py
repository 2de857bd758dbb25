"""The arrays that a model is called with: the user's, or valid random ones."""

import contextlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
from absl import flags

from tfbridge.cli.command import CommandError, UsageError, listing
from tfbridge.cli.inputs.archive import read_arrays
from tfbridge.cli.inputs.domains import Domains
from tfbridge.cli.inputs.drawing import draw
from tfbridge.cli.inputs.shapes import (
    DEFAULT_BATCH,
    DEFAULT_SIZE,
    Sizes,
    complete,
    ends,
    parse_shapes,
    parse_spans,
)
from tfbridge.cli.models import Model
from tfbridge.cli.models.base import RefusedError
from tfbridge.errors import InputError
from tfbridge.ir import Array, DType, TensorType
from tfbridge.ir.types import format_shape
from tfbridge.translate import ForeignType, Port


@dataclass(frozen=True)
class Example:
    arrays: list[Array]
    described: dict[str, str]
    """The type of each array, by its input's name."""
    notes: list[str]
    is_random: bool

    @property
    def batch(self) -> int:
        return next((array.shape[0] for array in self.arrays if array.ndim), 1)

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Say of an error in the model that inputs which we made up may be its cause."""
        try:
            yield
        except (RefusedError, InputError) as error:
            if not self.is_random:
                raise
            separator = "\n" if "\n" in str(error) else " "
            advice = (
                f"The inputs were made up ({describe(self.described)}); set them with --shape or --inputs."
            )
            raise CommandError(f"{error}{separator}{advice}") from error


def describe(described: Mapping[str, str]) -> str:
    return ", ".join(f"{name}: {type}" for name, type in described.items()) or "none"


def define_input_flags(values: flags.FlagValues) -> None:
    text = (
        "An input's shape, as NAME=8,128, or 8,128 for every input that it fits. Repeat it for other inputs. "
        f"Without it, an unknown first size is {DEFAULT_BATCH} and any other is {DEFAULT_SIZE}."
    )
    flags.DEFINE_multi_string("shape", [], text, flag_values=values)
    flags.DEFINE_string("inputs", None, "An .npz file with arrays by input name.", flag_values=values)
    flags.DEFINE_integer("seed", 0, "What random inputs are drawn from.", lower_bound=0, flag_values=values)


def one_example(model: Model, values: flags.FlagValues) -> Example:
    rounds = parse_shapes(values.shape, model.inputs)
    if len(rounds) > 1:
        raise UsageError("--shape gives one input several shapes.")
    return _example(model, rounds[0], values)


def all_examples(model: Model, values: flags.FlagValues) -> list[tuple[Example, Example]]:
    """The lowest and the widest, for each time that --shape names the same input."""
    pairs = []
    for lowest, widest in map(ends, parse_spans(values.shape, model.inputs)):
        example = _example(model, lowest, values)
        pairs.append((example, example if widest == lowest else _example(model, widest, values)))
    return pairs


def _example(model: Model, asked: Mapping[str, Sizes], values: flags.FlagValues) -> Example:
    given = read_arrays(values.inputs, model.inputs) if values.inputs else {}
    if both := [name for name in asked if name in given and asked[name] != given[name].shape]:
        raise UsageError(f"--shape and --inputs give {both[0]!r} different shapes.")
    shapes, notes = complete(model.inputs, {**asked, **{name: array.shape for name, array in given.items()}})
    types = [TensorType(_dtype(port), shape) for port, shape in zip(model.inputs, shapes)]
    drawn = [port.name for port in model.inputs if port.name not in given]
    if given and drawn:
        notes.append(f"{values.inputs} has no {listing(drawn)}, so random values were used.")
    domains, rng = Domains(model, types), np.random.default_rng(values.seed)
    arrays = [
        given[port.name] if port.name in given else draw(type, domains.of(position), rng)
        for position, (port, type) in enumerate(zip(model.inputs, types))
    ]
    described = {
        port.name: port.dtype.name + format_shape(shape) for port, shape in zip(model.inputs, shapes)
    }
    return Example(arrays, described, notes, bool(drawn))


def _dtype(port: Port) -> DType:
    if not isinstance(port.dtype, ForeignType):
        return port.dtype
    if port.dtype.name != "string":
        raise CommandError(f"The input {port.name!r} is a {port.dtype.name}. Start after it with --feeds.")
    return np.dtype(object)
