"""Runs the StableHLO that TensorFlow exported on jaxlib's XLA."""

import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
from jax.extend import backend

from tools.benchmarks.timing import Contender


class XlaModel:
    """Its weights are arguments, as in TensorFlow, so XLA cannot fold batch norms."""

    def __init__(self, stablehlo: str, alone: Callable[[], Any]) -> None:
        device = self._device = jax.devices()[0]
        with alone():  # It times kernels as it compiles.
            start, options = time.perf_counter(), backend.get_compile_options(1, 1)
            self._executable = device.client.compile_and_load(stablehlo, [device], options)
            self.compile_seconds = time.perf_counter() - start

    def contender(self, arguments: Sequence[np.ndarray]) -> Contender:
        resident = jax.block_until_ready(jax.device_put(list(arguments), self._device))
        return Contender(partial(self._executable.execute, resident), jax.block_until_ready)

    @property
    def peak_bytes(self) -> int:
        """What one call needs, without what its autotuner took."""
        sizes = self._executable.get_compiled_memory_stats()
        return sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes
