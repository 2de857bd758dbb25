"""Compile and tune a model's kernels now, so that its first real call finds them on disk.

Usage: tfbridge warm MODEL --shape NAME=SIZES [--shape NAME=SIZES ...]

A size may be a range, such as 1:32, with both of its ends. Name an input again for each further shape. Run
it on the kind of GPU that will serve the model, with the same options. It returns when tuning is done.
The cache is in TFBRIDGE_CACHE_DIR, or else in ~/.cache/tfbridge.

Examples:
  tfbridge warm model.safetensors --shape 1,224,224,3 --shape 32,224,224,3
  tfbridge warm encoder.safetensors --shape 1:32,16:512
  tfbridge warm saved_model/ --shape ids=8,128 --shape mask=8,128 --precision float16
"""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from absl import flags

import tfbridge
from tfbridge.backends.gpu.disk_cache import DiskCache, cache_folder
from tfbridge.cli.calls import Call, recorded_calls
from tfbridge.cli.command import CommandError, Result, define_options, expect_arguments, read_options
from tfbridge.cli.inputs import Example, all_examples, define_input_flags, describe
from tfbridge.cli.models import define_model_flags, open_model
from tfbridge.cli.models.base import RefusedError, Runner
from tfbridge.cli.models.locating import FileKind, locate
from tfbridge.cli.terminal import format_time, say, table, working
from tfbridge.errors import BackendError
from tfbridge.ir import Array, Shape
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend
from tfbridge.runtime.warming.box import Box, Sizes, Span, span
from tfbridge.runtime.warming.warm import Visit, warm


@dataclass
class WarmedShape:
    inputs: dict[str, str]
    programs: int
    kernel_compiles: int
    seconds: float


@dataclass
class Warming(Result):
    model: str
    backend: str
    cache: str | None
    shapes: list[WarmedShape]
    notes: list[str]

    def show(self) -> None:
        say(f"Model: {self.model}")
        rows = [
            (describe(s.inputs), s.programs, s.kernel_compiles, format_time(s.seconds * 1e6))
            for s in self.shapes
        ]
        table(("Inputs", ">Programs", ">Kernels compiled", ">Time"), rows)
        where = (
            f"The cache is in {self.cache}"
            if self.cache
            else f"The {self.backend} backend keeps nothing on disk."
        )
        say("\n".join([*self.notes, where]))


def define_flags(values: flags.FlagValues) -> None:
    define_input_flags(values)
    define_model_flags(values)
    define_options(values)
    values["backend"].help = "Default: GPU, the only backend that has a cache."


def execute(arguments: Sequence[str], values: flags.FlagValues) -> Warming:
    (path,) = expect_arguments(arguments, "MODEL")
    options = read_options(values)
    options.setdefault("backend", os.environ.get("TFBRIDGE_BACKEND") or "GPU")
    locate(path)
    try:
        backend = open_backend(Options(**options)).name
    except BackendError as error:
        raise CommandError(f"Kernels are tuned on the GPU that will run them. {error}") from None
    if backend == "GPU" and not cache_works():
        raise CommandError(
            f"Cannot keep kernels in {cache_folder()}. Set TFBRIDGE_CACHE_DIR to a folder of your own."
        )
    model = open_model(path, values)
    bridged, pairs = model.bridged(options), all_examples(model, values)
    shapes: list[WarmedShape] = []
    notes = [*model.notes, *(note for _, widest in pairs for note in widest.notes)]
    for lowest, widest in pairs:
        before, start = tfbridge.stats(), time.perf_counter()
        spans = [list(map(span, low.shape, high.shape)) for low, high in zip(lowest.arrays, widest.arrays)]
        described = {
            name: _describe(x, sizes) for name, x, sizes in zip(widest.described, widest.arrays, spans)
        }
        visitor = Visitor(bridged, lowest, widest, model.location.kind is FileKind.BUNDLE)
        with working(f"Compiling for {describe(described)}"):
            warmed = warm(Box(spans), visitor.visit)
        compiled = tfbridge.stats().kernel_compiles - before.kernel_compiles
        shapes.append(WarmedShape(described, warmed.programs, compiled, time.perf_counter() - start))
        notes += warmed.notes
    cache = str(cache_folder()) if backend == "GPU" else None
    return Warming(str(model.location), backend, cache, shapes, list(dict.fromkeys(notes)))


def _describe(array: Array, sizes: Sizes) -> str:
    dtype = "string" if array.dtype.hasobject else array.dtype.name
    return f"{dtype}[{','.join(f'{x.least}:{x.most}' if isinstance(x, Span) else str(x) for x in sizes)}]"


@dataclass
class Visitor:
    """Finds the calls of clusters that the model makes for inputs of some shapes."""

    bridged: Runner
    lowest: Example
    widest: Example
    is_bundle: bool
    last_calls: Sequence[Call] = ()

    def visit(self, shapes: Sequence[Shape]) -> list[Visit]:
        for example in self.lowest, self.widest:
            if [array.shape for array in example.arrays] == shapes:
                with example.blamed():
                    return self._visits(self._run(example.arrays))
        arrays = [np.asarray(x[tuple(map(slice, shape))]) for x, shape in zip(self.widest.arrays, shapes)]
        if self.is_bundle:  # Its inputs are its one cluster's.
            return self._visits(
                [replace(x, inputs=arrays + x.inputs[len(arrays) :]) for x in self.last_calls]
            )
        try:
            return self._visits(self._run(arrays))
        except RefusedError:
            return []

    def _run(self, arrays: Sequence[Array]) -> Sequence[Call]:
        before = tfbridge.stats()
        with recorded_calls() as self.last_calls:
            self.bridged(arrays)
        if tfbridge.stats().runtime_fallbacks > before.runtime_fallbacks or not self.last_calls:
            raise CommandError("TensorFlow ran the model, or a cluster of it. See tfbridge explain.")
        return self.last_calls

    def _visits(self, calls: Sequence[Call]) -> list[Visit]:
        return [each for x in calls for each in x.executable.visits(x.inputs, x.weights, self.is_bundle)]


def cache_works() -> bool:
    cache, token = DiskCache(cache_folder()), os.urandom(8)
    cache.put("probe", os.getpid(), data=token)
    return cache.get("probe", os.getpid()) == token
