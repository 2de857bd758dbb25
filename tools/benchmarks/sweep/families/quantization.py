"""Between floats and eight bits."""

from typing import Any

from tools.benchmarks.sweep.case import F32, U8, Case, Input, named
from tools.benchmarks.sweep.drawing import Draw, draws

LARGEST = 255 / 64
"""A step of the range from 0 is then a power of two, so that no order of the arithmetic rounds."""


@draws(1)
def quantize(d: Draw) -> Case:
    width = d.size(256, 1000, 4096)
    x = d.to_move(F32, width + width // 4), width

    def in_tensorflow(tf: Any, x: Any) -> Any:
        return tf.bitcast(tf.quantization.quantize(x, 0.0, LARGEST, tf.quint8)[0], U8)

    def in_torch(torch: Any, x: Any) -> Any:
        return (x.float().clamp(0, LARGEST) * 64 + 0.5).to(torch.uint8)

    return Case(named("quantize", x), [Input(F32, x)], in_tensorflow, in_torch, exact=True)


@draws(1)
def dequantize(d: Draw) -> Case:
    width = d.size(256, 1000, 4096)
    x = d.to_move(U8, 5 * width), width
    return Case(
        named("dequantize", x),
        [Input(U8, x)],
        lambda tf, x: tf.quantization.dequantize(tf.bitcast(x, tf.quint8), 0.0, LARGEST),
        lambda torch, x: x.float() / 64,
        exact=True,
    )
