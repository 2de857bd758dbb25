"""Writes each case's bundle, and the StableHLO that TensorFlow makes of it."""

import gzip
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import tfbridge
from tools.benchmarks.sweep.case import Case


def bundle_path(directory: Path, case: Case) -> Path:
    return directory / "sweep" / f"{case.name}.safetensors"


def stablehlo_path(directory: Path, case: Case) -> Path:
    return directory / "sweep" / f"{case.name}.mlir.gz"


def read_stablehlo(directory: Path, case: Case) -> str:
    return gzip.decompress(stablehlo_path(directory, case).read_bytes()).decode()


def export_missing(directory: Path, cases: Iterable[Case]) -> None:
    """A case that cannot be exported is reported here, and again as a row of the run."""
    (directory / "sweep").mkdir(parents=True, exist_ok=True)
    for case in cases:
        for path, write in (
            (bundle_path(directory, case), _bundle),
            (stablehlo_path(directory, case), _stablehlo),
        ):
            try:
                if not path.exists():
                    write(case, path)
            except Exception as error:
                print(f"{path.name} was not exported: {error}"[:600], file=sys.stderr)


def _traceable(case: Case, jit_compile: bool) -> tuple:
    import tensorflow as tf

    spelling = partial(case.tensorflow, tf)
    function = tf.function(lambda *inputs: spelling(*inputs), autograph=False, jit_compile=jit_compile)
    return function, [tf.TensorSpec(each.shape, each.dtype) for each in case.inputs]


def _bundle(case: Case, path: Path) -> None:
    function, specs = _traceable(case, jit_compile=False)
    tfbridge.export(function, path, specs)


def _stablehlo(case: Case, path: Path) -> None:
    function, specs = _traceable(case, jit_compile=True)
    text = function.experimental_get_compiler_ir(*specs)(stage="stablehlo")
    # TensorFlow folds a causal mask into a constant of megabytes.
    path.write_bytes(gzip.compress(text.encode()))
