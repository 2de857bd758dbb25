"""A model on disk without its random weights. Reading and running one needs no TensorFlow.

Each model has a folder:

    model.tfb                 the bundle, less the model's variables
    recipe.json               how to draw the variables and the inputs, and what the export measured
    variables.npz             the variables that are not drawn
    answers.npz               TensorFlow's outputs in wider arithmetic, sampled
    stablehlo_<size>.mlir.gz  for benchmark models, what TensorFlow hands to XLA
    step.json                 for training steps, their size and how they are checked
"""

import gzip
import itertools
import os
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tfbridge.ir import TensorType
from tfbridge.runtime import bundle
from tfbridge.runtime.options import Options
from tfbridge.runtime.preparation import Prepared, prepare
from tools.models.comparison import Answer, relative_error
from tools.models.recipes import Recipe, Size, StepRecipe, Variable, checksum

Directory = str | os.PathLike[str]

BUNDLE = "model.tfb"
RECIPE = "recipe.json"
STEP_RECIPE = "step.json"
_VARIABLES = "variables.npz"
_ANSWERS = "answers.npz"
_STABLEHLO = "stablehlo_{}.mlir.gz"
_THREADS = 8


def stored_names(directory: Directory) -> list[str]:
    return sorted(path.parent.name for path in Path(directory).glob(f"*/{RECIPE}"))


def load_recipe(directory: Directory, name: str) -> Recipe:
    return Recipe.from_json(Path(directory, name, RECIPE).read_text())


def load_step_recipe(directory: Directory, name: str) -> StepRecipe:
    return StepRecipe.from_json(Path(directory, name, STEP_RECIPE).read_text())


def load_variables(directory: Directory, name: str) -> list[np.ndarray]:
    """The model's variables as they were at export, in the order of its recipe."""
    with np.load(Path(directory, name, _VARIABLES)) as file:
        kept = dict(file)

    def load(number: int, variable: Variable) -> np.ndarray:
        draw = variable.draw
        array = draw.array() if draw else kept[str(number)]
        if checksum(array.reshape(-1)[: draw.period if draw else None]) != variable.checksum:
            raise ValueError(
                f"The variable {variable.name!r} of {name} is not the one that was exported. "
                f"Export it again with this NumPy, {np.__version__}."
            )
        return array

    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(load, itertools.count(), load_recipe(directory, name).variables))


def load_contents(
    directory: Directory, name: str, variables: Sequence[np.ndarray] | None = None
) -> bundle.Contents:
    """Pass `variables` if they are drawn already."""
    contents = bundle.read(Path(directory, name, BUNDLE))
    variables = load_variables(directory, name) if variables is None else variables
    left_out = {port: variables[number] for port, number in load_recipe(directory, name).ports.items()}
    return replace(contents, weights={**contents.weights, **left_out})


def load_stored(directory: Directory, name: str, **options: Any) -> bundle.Bundle:
    """The model, as `tfbridge.load` would give it. It returns a list of outputs."""
    return bundle.Bundle(load_contents(directory, name), **options)


def draw_inputs(directory: Directory, name: str, batch: int, length: int | None = None) -> list[np.ndarray]:
    """Inputs of any size. The length defaults to the first at which answers are stored."""
    recipe = load_recipe(directory, name)
    size = Size(batch, recipe.sizes[0].length if length is None and recipe.sizes else length)
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(lambda each: each.array(size, seed=0), recipe.inputs))


def load_graph(directory: Directory, name: str, batch: int, length: int | None = None) -> Prepared:
    """The model's IR at this size, for which no weight is drawn."""
    subgraph = bundle.read(Path(directory, name, BUNDLE)).stateful_subgraph()
    types = [
        TensorType(np.dtype(each.dtype), each.shape_at(Size(batch, length)))
        for each in load_recipe(directory, name).inputs
    ]
    types += [
        TensorType(port.dtype, port.shape) for port in (subgraph.inputs + subgraph.weights)[len(types) :]
    ]
    return prepare(subgraph, types, {}, Options())


def load_answers(directory: Directory, name: str, size: Size) -> list[Answer]:
    with np.load(Path(directory, name, _ANSWERS)) as file:
        outputs = [key.removesuffix("/shape") for key in file if key.endswith("/shape")]
        return [
            Answer(tuple(file[f"{output}/shape"].tolist()), file[f"{output}/samples"])
            for output in outputs
            if output.startswith(f"{size}/")
        ]


def measure_error(directory: Directory, name: str, model: Any) -> float:
    """The largest error of `model`, a function from inputs to a list of outputs, at the stored sizes."""
    errors = [
        relative_error(model(*draw_inputs(directory, name, *size)), load_answers(directory, name, size))
        for size in load_recipe(directory, name).sizes
    ]
    return float(np.max(errors))


def load_stablehlo(directory: Directory, name: str, batch: int, length: int | None = None) -> str:
    """A module whose arguments are `draw_inputs` and then `load_variables`."""
    return gzip.decompress(
        Path(directory, name, _STABLEHLO.format(Size(batch, length))).read_bytes()
    ).decode()


def store(
    folder: Path,
    recipe: Recipe,
    variables: Sequence[np.ndarray],
    answers: Mapping[Size, Sequence[Answer]],
    stablehlo: Mapping[Size, str],
) -> None:
    """Write all but the bundle. The recipe comes last, since it marks the folder as whole."""
    kept = {str(n): array for n, array in enumerate(variables) if recipe.variables[n].draw is None}
    np.savez(folder / _VARIABLES, **kept)
    arrays = {}
    for size, outputs in answers.items():
        for number, answer in enumerate(outputs):
            arrays[f"{size}/{number}/shape"] = np.array(answer.shape, np.int64)
            arrays[f"{size}/{number}/samples"] = answer.samples
    np.savez(folder / _ANSWERS, **arrays)
    for size, text in stablehlo.items():
        (folder / _STABLEHLO.format(size)).write_bytes(gzip.compress(text.encode()))
    (folder / RECIPE).write_text(recipe.to_json())
