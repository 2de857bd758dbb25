"""Norms and softmaxes. As in Keras, a norm's statistics are float32."""

import math
from typing import Any

from tools.benchmarks.sweep.case import (
    BF16,
    F32,
    FLOATS,
    Case,
    Input,
    Shape,
    named,
    with_gradients,
)
from tools.benchmarks.sweep.drawing import Draw, draws

EPSILON = 1e-5


def softmax(op: str, dtype: str, shape: Shape, axis: int = -1) -> Case:
    return Case(
        named(op, dtype, shape, "over", axis % len(shape)),
        [Input(dtype, shape, deviation=2.0)],
        lambda tf, x: getattr(tf.nn, op)(x, axis),
        lambda torch, x: getattr(torch, op)(x, axis),
    )


def _normalized(tf: Any, x: Any, axes: Shape, scale: Any, offset: Any) -> Any:
    wide, scale, offset = (tf.cast(each, tf.float32) for each in (x, scale, offset))
    mean, variance = tf.nn.moments(wide, axes, keepdims=True)
    return tf.cast(tf.nn.batch_normalization(wide, mean, variance, offset, scale, EPSILON), x.dtype)


def _inputs(dtype: str, shape: Shape) -> list[Input]:
    return [Input(dtype, shape, mean=0.3), Input(dtype, shape[-1:], 1.0, 0.2), Input(dtype, shape[-1:])]


def _rows(d: Draw, dtype: str, gradients: bool) -> Shape:
    width = d.size(*d.in_turn((64, 96, 192), (768, 1000, 1280), (2048, 4096, 5120)))
    return d.to_move(dtype, (4 if gradients else 2) * width), width


def _images(d: Draw, dtype: str, gradients: bool) -> Shape:
    side, channels = d.size(14, 28, 64, 75), 32 * d.size(2, 4, 10)
    return d.to_move(dtype, (4 if gradients else 2) * side**2 * channels), side, side, channels


@draws(4)
def layer_norm(d: Draw) -> Case:
    dtype, gradients = d.pick(*FLOATS), d.in_turn(False, True)
    shape = _rows(d, dtype, gradients)
    case = Case(
        named("layer_norm", dtype, shape),
        _inputs(dtype, shape),
        lambda tf, x, scale, offset: _normalized(tf, x, (1,), scale, offset),
        lambda torch, x, scale, offset: torch.nn.functional.layer_norm(x, shape[1:], scale, offset, EPSILON),
    )
    return with_gradients(case, shape, 3) if gradients else case


@draws(3)
def rms_norm(d: Draw) -> Case:
    dtype, gradients = d.pick(*FLOATS), d.in_turn(False, True)
    shape = _rows(d, dtype, gradients)

    def in_tensorflow(tf: Any, x: Any, scale: Any) -> Any:
        wide = tf.cast(x, tf.float32)
        return (
            tf.cast(wide * tf.math.rsqrt(tf.reduce_mean(tf.square(wide), -1, True) + EPSILON), dtype) * scale
        )

    case = Case(
        named("rms_norm", dtype, shape),
        _inputs(dtype, shape)[:2],
        in_tensorflow,
        lambda torch, x, scale: torch.nn.functional.rms_norm(x, shape[1:], scale, EPSILON),
    )
    return with_gradients(case, shape, 2) if gradients else case


@draws(2)
def group_norm(d: Draw) -> Case:
    dtype, gradients = d.pick(*FLOATS), d.in_turn(False, True)
    shape = _images(d, dtype, gradients)

    def in_tensorflow(tf: Any, x: Any, *weights: Any) -> Any:
        x, scale, offset = (tf.reshape(each, (*each.shape[:-1], 32, -1)) for each in (x, *weights))
        return tf.reshape(_normalized(tf, x, (1, 2, 4), scale, offset), shape)

    def in_torch(torch: Any, x: Any, *weights: Any) -> Any:
        return torch.nn.functional.group_norm(x.movedim(-1, 1), 32, *weights, EPSILON).movedim(1, -1)

    case = Case(named("group_norm", dtype, shape), _inputs(dtype, shape), in_tensorflow, in_torch)
    return with_gradients(case, shape, 3) if gradients else case


@draws(2)
def batch_norm(d: Draw) -> Case:
    dtype, gradients = d.pick(*FLOATS), d.in_turn(False, True)
    shape = _images(d, dtype, gradients)

    def in_torch(torch: Any, x: Any, *weights: Any) -> Any:
        y = torch.nn.functional.batch_norm(x.movedim(-1, 1), None, None, *weights, True, eps=EPSILON)
        return y.movedim(1, -1)

    case = Case(
        named("batch_norm", dtype, shape),
        [Input(dtype, shape, mean=0.3), *_inputs(F32, shape)[1:]],
        lambda tf, x, scale, offset: _normalized(tf, x, (0, 1, 2), scale, offset),
        in_torch,
    )
    return with_gradients(case, shape, 3) if gradients else case


@draws(6)
def softmaxes(d: Draw) -> Case:
    gradients = d.in_turn(False, False, False, False, True, True)
    inner = d.in_turn(
        (d.size(5, 10, 21),),
        (d.size(197, 1000, 2048),),
        (d.size(32000, 128256, 151936),),
        (d.size(19, 150), d.size(1024, 4225)),
        (d.size(128, 1000),),
        (d.size(30522, 32000),),
    )
    # The probabilities of a long row are subnormal in float16.
    dtype = d.pick(*FLOATS) if inner[0] < 4096 else d.pick(BF16, F32)
    shape = (d.to_move(dtype, (4 if gradients else 2) * math.prod(inner)), *inner)
    case = softmax(d.pick("softmax", "log_softmax"), dtype, shape, 1)
    return with_gradients(case, shape) if gradients else case
