"""Writes a case as a bundle with its inputs, which `tfbridge verify` runs again."""

import itertools
import shlex
from pathlib import Path

import numpy as np

import tfbridge
from tfbridge.cli import names
from tfbridge.cli.faults.cases import Case
from tfbridge.cli.faults.judging import Judge
from tfbridge.runtime import bundle


def write_reproducer(wish: Path, case: Case, judge: Judge, finding: str) -> Path:
    """Returns the folder: `wish`, or if that is taken, the same with a number."""
    candidates = itertools.chain([wish], (Path(f"{wish}-{number}") for number in itertools.count(2)))
    folder = next(
        path for path in candidates if not path.exists() or (path.is_dir() and not any(path.iterdir()))
    )
    folder.mkdir(parents=True, exist_ok=True)
    subgraph, like = case.subgraph, judge.like
    inputs = {f"input_{number}": array for number, array in enumerate(case.inputs)}
    weights = {port.name: array for port, array in zip(subgraph.weights, case.weights)}
    structure = list(range(len(subgraph.outputs)))
    contents = bundle.Contents(
        subgraph, tuple(inputs), structure, weights, like.settings.tf32, like.options.precision
    )
    bundle.write(folder / "model.safetensors", contents)
    command = ["tfbridge", "verify", "model.safetensors", "--backend", like.backend.name]
    if inputs:
        np.savez(folder / "inputs.npz", **inputs)  # type: ignore[arg-type]
        command += ["--inputs", "inputs.npz"]
    if judge.tolerance is not None:
        command += ["--tolerance", str(judge.tolerance)]
    lines = [
        f"tfbridge {tfbridge.__version__}: {finding}",
        "",
        "To see it again, run this in this folder:",
        f"  {shlex.join(command)}",
        "",
        "The files hold these nodes, the weights that they read, and values computed from your inputs:",
        *(f"  {node.op} {names.short(node.name)}" for node in subgraph.nodes),
    ]
    (folder / "README.txt").write_text("\n".join(lines) + "\n", "utf-8")
    return folder
