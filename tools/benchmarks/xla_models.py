"""Runs the StableHLO that TensorFlow exported on jaxlib's XLA."""

import time
from pathlib import Path
from typing import Any

import jax
from jax.extend import backend

from tools.models import stored


class XlaModel:
    """Its weights are arguments, as in TensorFlow, so XLA cannot fold batch norms."""

    def __init__(self, directory: Path, name: str, batch: int, length: int | None) -> None:
        text, device = stored.load_stablehlo(directory, name, batch, length), jax.devices()[0]
        arrays = stored.draw_inputs(directory, name, batch, length) + stored.load_variables(directory, name)
        self._arguments = jax.block_until_ready(jax.device_put(arrays, device))
        start = time.perf_counter()
        self._executable = device.client.compile_and_load(text, [device], backend.get_compile_options(1, 1))
        self.compile_seconds = time.perf_counter() - start

    def __call__(self) -> Any:
        return self._executable.execute(self._arguments)

    @property
    def peak_bytes(self) -> int:
        """What one call needs, without what its autotuner took."""
        sizes = self._executable.get_compiled_memory_stats()
        return sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
