"""Compile and tune a model's kernels now, so that its first real call finds them on disk.

Usage: tfbridge warm MODEL --shape NAME=SIZES [--shape NAME=SIZES ...]

Name an input again for each further shape. Run it on the kind of GPU that will serve the model, with
the same options. The cache is in TFBRIDGE_CACHE_DIR, or else in ~/.cache/tfbridge.

Examples:
  tfbridge warm model.safetensors --shape 1,224,224,3 --shape 32,224,224,3
  tfbridge warm saved_model/ --shape ids=8,128 --shape mask=8,128 --precision float16
"""

import contextlib
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

from absl import flags

import tfbridge
from tfbridge.backends.gpu.disk_cache import DiskCache, cache_folder
from tfbridge.cli.calls import Call, recorded_calls
from tfbridge.cli.command import CommandError, Result, define_options, expect_arguments, read_options
from tfbridge.cli.inputs import all_examples, define_input_flags, describe
from tfbridge.cli.models import define_model_flags, open_model
from tfbridge.cli.models.locating import FileKind, locate
from tfbridge.cli.terminal import format_time, say, table, working
from tfbridge.errors import BackendError, NotProfitable, UnsupportedError
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend


@dataclass
class WarmedShape:
    inputs: dict[str, str]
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
        rows = [(describe(s.inputs), s.kernel_compiles, format_time(s.seconds * 1e6)) for s in self.shapes]
        table(("Inputs", ">Kernels compiled", ">Time"), rows)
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
    bridged, examples = model.bridged(options), all_examples(model, values)
    shapes: list[WarmedShape] = []
    for example in examples:
        before, start = tfbridge.stats(), time.perf_counter()
        with working(f"Compiling for {describe(example.described)}"), example.blamed():
            with recorded_calls() as calls:
                bridged(example.arrays)
            if tfbridge.stats().runtime_fallbacks > before.runtime_fallbacks or not calls:
                raise CommandError("TensorFlow ran the model, or a cluster of it. See tfbridge explain.")
            for call in calls:
                warm_variants(call, bool(shapes), model.location.kind is FileKind.BUNDLE)
        compiled = tfbridge.stats().kernel_compiles - before.kernel_compiles
        shapes.append(WarmedShape(example.described, compiled, time.perf_counter() - start))
    notes = list(dict.fromkeys([*model.notes, *(note for example in examples for note in example.notes)]))
    return Warming(
        str(model.location), backend, str(cache_folder()) if backend == "GPU" else None, shapes, notes
    )


def warm_variants(call: Call, is_later_shape: bool, takes_gpu_arrays: bool) -> None:
    """The other programs that a server may need for this call."""
    like = call.executable
    # A process that meets this shape first makes kernels for it alone, not for any size.
    fresh = [Executable(like.subgraph, like.options, like.settings.tf32)] if is_later_shape else []
    for executable in like, *fresh:
        with contextlib.suppress(NotProfitable, UnsupportedError):
            if executable is not like:
                executable.run(call.inputs, call.weights)
            if takes_gpu_arrays:
                # Large host arrays are run in parts, and GPU arrays whole.
                executable.compiled(call.inputs, call.weights)


def cache_works() -> bool:
    cache, token = DiskCache(cache_folder()), os.urandom(8)
    cache.put("probe", os.getpid(), data=token)
    return cache.get("probe", os.getpid()) == token
