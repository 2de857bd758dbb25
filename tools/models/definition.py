"""What a model's builder returns."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import tensorflow as tf

from tools.models.recipes import LENGTH, Input, Limits, Shape, Size

BATCHES = (Size(1), Size(3))
SHARP_ATTENTION = {"attention|attn": 1.5}
"""Gains without which a mask barely moves the outputs of a shallow transformer."""


@dataclass(frozen=True)
class Model:
    network: Any
    """A model of Keras 3 or of tf-keras."""
    inputs: Sequence[Input]
    sizes: Sequence[Size] = BATCHES
    select: Callable[[Any], Any] = lambda outputs: outputs
    """Picks the outputs to compare from what the network returns."""
    gains: Mapping[str, float] = field(default_factory=dict)
    """Factors for the spread of the random weights whose names match a regular expression."""
    pretrained: bool = False
    stablehlo_sizes: Sequence[Size] = ()
    precision: str | None = None
    """What it computes in, if that is not the dtype of its outputs."""

    @property
    def variables(self) -> list[Any]:
        return [*self.network.trainable_variables, *self.network.non_trainable_variables]

    def __call__(self, *inputs: Any) -> list[Any]:
        named = {each.name: value for each, value in zip(self.inputs, inputs, strict=True)}
        outputs = self.network(inputs[0] if len(inputs) == 1 else named, training=False)
        return tf.nest.flatten(self.select(outputs))

    def trace(self) -> Any:
        """A new concrete function, for any batch size and sequence length."""
        specs = [
            tf.TensorSpec([None, *(None if n == LENGTH else n for n in each.shape)], each.dtype, each.name)
            for each in self.inputs
        ]
        return tf.function(self.__call__).get_concrete_function(*specs)

    def draw_inputs(self, size: Size, seed: int = 0) -> list[Any]:
        return [tf.constant(each.array(size, seed)) for each in self.inputs]


@dataclass(frozen=True)
class LargeModel:
    """One with gigabytes of weights. It is exported from their shapes alone, and never run."""

    function: Callable[..., list[Any]]
    """Takes the weights by name, and then the inputs."""
    weights: Mapping[str, Shape]
    dtype: str
    inputs: Sequence[Input]
    size: Size
    gains: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Step:
    """A model with its loss and its optimizer."""

    function: Callable[..., list[Any]]
    """From a batch to the loss, and any other figures."""
    model_variables: Sequence[Any]
    optimizer: Any
    inputs: Sequence[Input]
    size: Size
    precision: str
    """That of its products: "float32" forbids TF32."""
    gains: Mapping[str, float] = field(default_factory=dict)
    limits: Limits | None = None
    recorded_steps: int = 0
    """For how many batches TensorFlow trains it at export."""

    @property
    def trainable(self) -> list[Any]:
        return [variable for variable in self.model_variables if variable.trainable]

    @property
    def specs(self) -> list[Any]:
        return [tf.TensorSpec(each.shape_at(self.size), each.dtype, each.name) for each in self.inputs]

    def __call__(self, *inputs: Any) -> list[Any]:
        with tf.GradientTape() as tape:
            loss, *figures = self.function(*inputs)
            scaled = self.optimizer.scale_loss(loss)
        self.optimizer.apply(tape.gradient(scaled, self.trainable), self.trainable)
        return [loss, *figures]
