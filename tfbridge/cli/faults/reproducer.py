"""Writes a case as a bundle with its inputs, which `tfbridge verify` runs again."""

import contextlib
import itertools
import shlex
from pathlib import Path

import numpy as np

import tfbridge
from tfbridge.cli import names
from tfbridge.cli.command import CommandError
from tfbridge.cli.faults.cases import Case
from tfbridge.cli.faults.judging import CaseJudge
from tfbridge.files import replacing, write_file
from tfbridge.runtime import bundle

_MODEL, _INPUTS, _README = "model.safetensors", "inputs.npz", "README.txt"


def write_reproducer(wish: Path, case: Case, judge: CaseJudge, finding: str) -> Path:
    """Returns the folder: `wish`, or if that is taken, the same with a number."""
    candidates = itertools.chain([wish], (Path(f"{wish}-{number}") for number in itertools.count(2)))
    folder = next(
        path for path in candidates if not path.exists() or (path.is_dir() and not any(path.iterdir()))
    )
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    try:
        with contextlib.ExitStack() as undo:
            for path in reversed(made):
                path.mkdir(exist_ok=True)
                undo.callback(_remove_if_empty, path)
            for name in (_MODEL, _INPUTS, _README):
                undo.callback((folder / name).unlink, missing_ok=True)
            _fill(folder, case, judge, finding)
            undo.pop_all()
    except OSError as error:
        raise CommandError(f"Cannot write a reproducer to {folder}: {error.strerror}. {finding}") from None
    return folder


def _remove_if_empty(folder: Path) -> None:
    with contextlib.suppress(OSError):
        folder.rmdir()


def _fill(folder: Path, case: Case, judge: CaseJudge, finding: str) -> None:
    subgraph, like = case.subgraph, judge.like
    inputs = {f"input_{number}": array for number, array in enumerate(case.inputs)}
    weights = {port.name: array for port, array in zip(subgraph.weights, case.weights)}
    structure = list(range(len(subgraph.outputs)))
    contents = bundle.Contents(
        subgraph, tuple(inputs), structure, weights, like.settings.tf32, like.options.precision
    )
    bundle.write(folder / _MODEL, contents)
    command = ["tfbridge", "verify", _MODEL, "--backend", like.backend.name]
    if inputs:
        with replacing(folder / _INPUTS) as partial, partial.open("wb") as file:
            np.savez(file, **inputs)  # type: ignore[arg-type]
        command += ["--inputs", _INPUTS]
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
    write_file(folder / _README, "\n".join([*lines, ""]).encode())
