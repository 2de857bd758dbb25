"""Runs the StableHLO that TensorFlow exported on jaxlib's XLA."""

import re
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
        ports = sizes.argument_size_in_bytes + sizes.output_size_in_bytes - sizes.alias_size_in_bytes
        return ports + sizes.temp_size_in_bytes


class XlaStep(XlaModel):
    """A training step. It is donated its variables, and updates them in place as it would in TensorFlow."""

    def __init__(self, stablehlo: str, alone: Callable[[], Any]) -> None:
        jax.config.update("jax_enable_x64", True)
        super().__init__(stablehlo, alone)
        pairs = re.findall(r"%arg(\d+): tensor<\w+> \{tf.aliasing_output = (\d+)", stablehlo)
        self._successors = {int(argument): int(output) for argument, output in pairs}
        self.arguments: list[Any] = []

    def start_from(self, arguments: Sequence[np.ndarray]) -> None:
        donated = sum(arguments[number].nbytes for number in self._successors)
        aliased = self._executable.get_compiled_memory_stats().alias_size_in_bytes
        if not 0 < donated <= aliased:
            raise ValueError(f"XLA updates {aliased:,} bytes in place, of the variables' {donated:,}.")
        self.arguments = jax.device_put(list(arguments), self._device, may_alias=False)

    def __call__(self) -> Any:
        """Returns the loss."""
        outputs = self._executable.execute(self.arguments)
        for argument, output in self._successors.items():
            self.arguments[argument] = outputs[output]
        return outputs[0]
