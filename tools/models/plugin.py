"""Runs a model as a user would, under `tfbridge.enable`."""

from pathlib import Path
from typing import Any

import tfbridge
from tools.models import stored
from tools.models.definition import Model


def plugin_error(model: Model, directory: Path, name: str, **options: Any) -> float:
    """The error against the stored answers. Raises unless each call ran as one cluster and nothing else."""

    def run(*inputs: Any) -> list[Any]:
        before = tfbridge.stats()
        outputs = [output.numpy() for output in function(*inputs)]
        runs, fallbacks = (tfbridge.stats()[n] - before[n] for n in ("cluster_runs", "runtime_fallbacks"))
        if (runs, fallbacks) != (1, 0):
            raise RuntimeError(
                f"Under the plugin a call ran {runs} clusters, and {fallbacks} fell back to TensorFlow."
            )
        return outputs

    tfbridge.enable(offload="all", strict=True, **options)
    try:
        function = model.trace()
        return stored.measure_error(directory, name, run)
    finally:
        tfbridge.disable()
