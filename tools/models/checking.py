"""The half of the accuracy check that needs no TensorFlow."""

from dataclasses import dataclass, field
from pathlib import Path

import tfbridge
from tfbridge.ir import TensorType
from tfbridge.runtime import bundle
from tfbridge.runtime.options import Options
from tfbridge.runtime.planning import plan
from tools.models import stored
from tools.models.comparison import LEAST_DEPENDENCE, MOST_WIDENING, TOLERANCES, limit


@dataclass
class Result:
    """A row of the table. What was not measured is None."""

    model: str
    offloaded: float | None = None
    clusters: int | None = None
    kernels: int | None = None
    dependence: float | None = None
    backend: str | None = None
    precision: str | None = None
    error: float | None = None
    plugin_error: float | None = None
    limit: float | None = None
    faults: list[str] = field(default_factory=list)


def inspect_export(directory: Path, name: str) -> Result:
    """Judge what the export measured."""
    recipe = stored.load_recipe(directory, name)
    result = Result(name, recipe.offloaded, recipe.clusters, dependence=recipe.dependence)
    result.faults += [f"TensorFlow keeps {fallback}" for fallback in recipe.fallbacks]
    if recipe.clusters != 1:
        result.faults.append(f"It is {recipe.clusters} clusters, not one.")
    if not recipe.dependence >= LEAST_DEPENDENCE:
        result.faults.append(
            f"One input moves its outputs by only {recipe.dependence:.1e}, so a small error proves nothing. "
            f"It must be {LEAST_DEPENDENCE} or more."
        )
    for precision, error in recipe.stock_errors.items():
        if limit(precision, recipe.stock_errors) > MOST_WIDENING * TOLERANCES[precision]:
            result.faults.append(
                f"TensorFlow's own error in {precision} is {error:.1e}, too large to judge by."
            )
    return result


def check(
    directory: Path, name: str, backend: str | None, precision: str | None, plugin_error: float | None = None
) -> Result:
    """Run a stored model, and judge its error and that of an earlier run under the plugin."""
    result, recipe = inspect_export(directory, name), stored.load_recipe(directory, name)
    contents = stored.load_contents(directory, name)
    result.backend = backend or tfbridge.get_backend()
    result.precision = _precision(recipe.precision, precision, contents.allow_tf32, result.backend)
    result.limit = limit(result.precision, recipe.stock_errors)

    weights = [contents.weights[port.name] for port in contents.subgraph.weights]
    types = [
        TensorType(x.dtype, x.shape) for x in stored.draw_inputs(directory, name, *recipe.sizes[0]) + weights
    ]
    result.kernels = len(
        plan(contents.subgraph, types, {}, Options(precision=precision), contents.allow_tf32).kernels
    )

    model = bundle.Bundle(contents, backend=result.backend, precision=precision)
    result.error, result.plugin_error = stored.measure_error(directory, name, model), plugin_error
    for way, error in (("as a bundle", result.error), ("under the plugin", plugin_error)):
        if error is not None and not error <= result.limit:
            result.faults.append(f"Its error {way} is {error:.2e}, above the limit of {result.limit:.2e}.")
    return result


def _precision(own: str, asked: str | None, allow_tf32: bool, backend: str) -> str:
    """What the products are computed in. Only a GPU has TF32, so only there does it earn its tolerance."""
    if own != "float32":
        return own
    precision = asked or ("tf32" if allow_tf32 else "float32")
    return "float32" if precision == "tf32" and backend != "GPU" else precision
