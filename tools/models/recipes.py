"""How to draw a model's weights and inputs again, bit for bit, with NumPy alone."""

import json
import math
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any, Literal, NamedTuple

import ml_dtypes  # noqa: F401  (It teaches NumPy the name bfloat16.)
import numpy as np

Shape = tuple[int, ...]
LENGTH = -1
"""In an input's shape, the sequence length, which varies from call to call."""

PERIOD = 1_048_573
"""For a `Draw`. A prime, so that the rows of a matrix do not repeat with it."""

_PATCHES = 5


def _uniform(rng: np.random.Generator, shape: Shape, spread: float = 1.0) -> np.ndarray:
    """Mean 0 and standard deviation `spread`, by arithmetic that every machine rounds alike."""
    values = rng.random(shape, np.float32)
    values -= np.float32(0.5)
    values *= np.float32(spread * math.sqrt(12))
    return values


def checksum(array: np.ndarray) -> int:
    return zlib.crc32(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)


@dataclass(frozen=True)
class Draw:
    """A random weight."""

    seed: int
    shape: Shape
    dtype: str
    mean: float
    spread: float
    period: int | None = None
    """After so many elements the values repeat, so that billions of them are quick to draw."""

    def block(self) -> np.ndarray:
        """The elements before the first repeat."""
        size = math.prod(self.shape)
        values = _uniform(np.random.default_rng(self.seed), (min(size, self.period or size),), self.spread)
        values += np.float32(self.mean)
        return values.astype(self.dtype, copy=False)

    def array(self) -> np.ndarray:
        block, values = self.block(), np.empty(math.prod(self.shape), self.dtype)
        for start in range(0, values.size, block.size):
            values[start : start + block.size] = block[: values.size - start]
        return values.reshape(self.shape)


@dataclass(frozen=True)
class Variable:
    name: str
    checksum: int
    """Of the elements before any repeat."""
    draw: Draw | None
    """None for a value that is stored, such as a batch norm's statistics."""


class Size(NamedTuple):
    batch: int
    length: int | None = None

    def __str__(self) -> str:
        return f"{self.batch}" if self.length is None else f"{self.batch}x{self.length}"


@dataclass(frozen=True)
class Input:
    """An input of a model. `shape` leaves out the batch."""

    name: str
    kind: Literal["numbers", "image", "planar_image", "ids", "padded_ids", "mask", "rows"]
    shape: Shape
    dtype: str = "float32"
    mean: float = 0.0
    spread: float = 1.0
    vocabulary: int = 0
    rows: list[list[int]] = field(default_factory=list)
    """For the kind "rows": the examples that a batch takes in turn."""

    def shape_at(self, size: Size) -> Shape:
        if size.length is None and LENGTH in self.shape:
            raise ValueError(f"The input {self.name!r} needs a sequence length.")
        return size.batch, *(size.length if n == LENGTH else n for n in self.shape)

    def array(self, size: Size, seed: int) -> np.ndarray:
        shape = self.shape_at(size)
        rng = np.random.default_rng([seed, zlib.crc32(self.name.encode())])
        match self.kind:
            case "numbers":
                values = _uniform(rng, shape, self.spread) + self.mean
            case "image":
                values = _image(rng, *shape) * self.spread + self.mean
            case "planar_image":
                batch, channels, height, width = shape
                values = _image(rng, batch, height, width, channels).transpose(0, 3, 1, 2)
                values = values * self.spread + self.mean
            case "ids":
                values = rng.random(shape) * self.vocabulary
            case "padded_ids":
                values = (1 + rng.random(shape) * (self.vocabulary - 1)) * _mask(rng, *shape)
            case "mask":
                values = _mask(rng, *shape)
            case "rows":
                values = np.take(self.rows, seed + np.arange(size.batch), axis=0, mode="wrap")
        return np.ascontiguousarray(values, self.dtype)


def _image(rng: np.random.Generator, batch: int, height: int, width: int, channels: int) -> np.ndarray:
    """A tint, patches and noise. Once pooled, any two images of noise alone look the same."""
    patches = _uniform(rng, (batch, _PATCHES, _PATCHES, channels), 0.5)
    patches += _uniform(rng, (batch, 1, 1, channels), 0.7)
    rows, columns = (np.arange(extent) * _PATCHES // extent for extent in (height, width))
    return patches[:, rows][:, :, columns] + _uniform(rng, (batch, height, width, channels), 0.5)


def _mask(rng: np.random.Generator, batch: int, length: int) -> np.ndarray:
    """Each row is padded at its end, by up to a half."""
    return np.arange(length) < (1 + rng.random((batch, 1))) * length / 2


@dataclass(frozen=True)
class Recipe:
    """All that is known of a stored model but its graph and its arrays."""

    inputs: list[Input]
    sizes: list[Size]
    """Those at which TensorFlow's answers are stored. A model too large to run at export has none."""
    variables: list[Variable]
    ports: dict[str, int]
    """For each weight that the bundle leaves out, its place in `variables`."""
    precision: str
    """The type that the model computes in."""
    stock_errors: dict[str, float]
    """TensorFlow's own error against its answers, by precision."""
    dependence: float | None
    """The least that the outputs change, relative to their size, when one input is drawn anew."""
    offloaded: float
    clusters: int
    fallbacks: list[str]

    @classmethod
    def without_answers(
        cls, inputs: Sequence[Input], variables: list[Variable], ports: dict[str, int], precision: str
    ) -> "Recipe":
        """It is one cluster with no fallback, since `tfbridge.export` refuses anything else."""
        return cls(
            list(inputs), [], variables, ports, precision, {}, None, offloaded=1.0, clusters=1, fallbacks=[]
        )

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "Recipe":
        def shaped(record: dict[str, Any]) -> dict[str, Any]:
            return record | {"shape": tuple(record["shape"])}

        data = json.loads(text)
        data["inputs"] = [Input(**shaped(each)) for each in data["inputs"]]
        data["sizes"] = [Size(*each) for each in data["sizes"]]
        data["variables"] = [
            Variable(**each | {"draw": each["draw"] and Draw(**shaped(each["draw"]))})
            for each in data["variables"]
        ]
        return cls(**data)


class Limits(NamedTuple):
    """How far a step may be from a peer's, as relative errors."""

    losses: float
    probe: str
    """A variable whose first update is compared too, since a loss hardly shows some updates."""
    update: float
    """Rounding flips ReLUs, so this is far above the losses' limit. No update at all has an error of 1."""


@dataclass(frozen=True)
class StepRecipe:
    """What is known of a stored training step, beyond its `Recipe`."""

    size: Size
    limits: Limits | None
    figures: list[list[float]]
    """TensorFlow's results in each step from the first, on the batch drawn with that step's number."""

    def to_json(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_json(cls, text: str) -> "StepRecipe":
        data = json.loads(text)
        return cls(
            **data | {"size": Size(*data["size"]), "limits": data["limits"] and Limits(*data["limits"])}
        )
