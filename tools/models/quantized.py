"""Reads the quantised benchmark's models. It needs no TensorFlow.

Every Llama has the same weights, multiples from -7 to 7 of a power of two, which each form holds exactly.
"""

import json
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from tfbridge.runtime import bundle
from tfbridge.runtime.quantization.layers import find_layers
from tfbridge.runtime.quantization.rewriting import quantized
from tfbridge.translate import Port, Ref
from tools.models import stored
from tools.models.recipes import PERIOD

LLAMA_MODES = ("bfloat16", "int8", "int4")
CODE_SPREAD = float(np.arange(-7, 8).std())
GROUP = 128
_LIMITS, _PARTS = "limits.json", "parts.json"


class Part(NamedTuple):
    """One of the variables that hold a Llama's weight."""

    role: str
    seed: int
    step: float


def save_limits(directory: Path, name: str, limits: Mapping[Ref, np.ndarray]) -> None:
    (directory / name / _LIMITS).write_text(
        json.dumps([(ref, limit.tolist()) for ref, limit in limits.items()])
    )


def save_parts(folder: Path, parts: Mapping[str, Part]) -> None:
    (folder / _PARTS).write_text(json.dumps(parts))


def load_in_int8(directory: Path, name: str) -> bundle.Contents:
    """As `tfbridge quantize` writes it."""
    contents, limits = (
        stored.load_contents(directory, name),
        json.loads((directory / name / _LIMITS).read_text()),
    )
    return quantized(
        contents, find_layers(contents), {Ref(*ref): np.array(limit, np.float32) for ref, limit in limits}
    )


def load_llama(directory: Path, mode: str) -> bundle.Contents:
    folder = directory / f"llama_{mode}"
    contents, parts = bundle.read(folder / stored.BUNDLE), json.loads((folder / _PARTS).read_text())
    ports = [port for port in contents.subgraph.weights if port.name in parts]
    with ThreadPoolExecutor(8) as pool:
        arrays = pool.map(lambda port: _drawn(Part(*parts[port.name]), port, mode), ports)
        return replace(contents, weights={**contents.weights, **{p.name: x for p, x in zip(ports, arrays)}})


def _drawn(part: Part, port: Port, mode: str) -> np.ndarray:
    if part.role in ("kernel", "embeddings"):
        codes = np.tile(np.random.default_rng(part.seed).integers(-7, 8, PERIOD, np.int8), 2)
        forms = {
            "bfloat16": lambda: (codes * np.float32(part.step)).astype(port.dtype),
            "int8": lambda: codes * np.int8(16),
            "int4": lambda: codes[::2] & 15 | codes[1::2] << 4,
        }
        return np.resize(forms[mode](), port.shape)
    if part.role == "g_idx":
        return (np.arange(port.shape[0]) // GROUP).astype(port.dtype)
    if part.role.endswith("scale"):
        return np.full(port.shape, 16 / part.step if mode == "int8" else part.step, port.dtype)
    return np.full(port.shape, part.role == "norm", port.dtype)
