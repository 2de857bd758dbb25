"""Runs a case's StableHLO on jaxlib's XLA, whose default allows TF32 as TensorFlow's does."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
from jax.extend import backend

from tools.benchmarks.timing import Contender

jax.config.update("jax_enable_x64", True)


def warm_up() -> None:
    x = jax.numpy.ones((1, 8, 8, 8), "float16")
    jax.jit(lambda x: jax.lax.conv(x, x, (1, 1), "SAME") @ x[:, :1])(x).block_until_ready()


def compile_module(text: str) -> Any:
    device = jax.devices()[0]
    return device.client.compile_and_load(text, [device], backend.get_compile_options(1, 1))


def contender(executable: Any, inputs: Sequence[Any]) -> Contender:
    arrays = [jax.numpy.from_dlpack(x) for x in inputs]
    return Contender(partial(executable.execute, arrays), jax.block_until_ready)


def pool_bytes() -> int:
    """What XLA has taken of the GPU. It gives none of it back."""
    stats = jax.devices()[0].memory_stats() or {}
    return stats.get("pool_bytes") or stats.get("peak_bytes_in_use", 0)
