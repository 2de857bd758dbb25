"""Dropout, alone and between a residual and a norm."""

from functools import partial
from typing import Any

from tools.benchmarks.sweep.case import BF16, F16, F32, FLOATS, I32, Case, Input, named, with_gradients
from tools.benchmarks.sweep.drawing import Draw, draws

RATE = 0.002
"""The time does not depend on it. So little is dropped that peers pass the check with their own masks."""
EPSILON = 1e-5
_SEED = Input(I32, (2,))
_MANTISSA_BITS = {F16: 10, BF16: 7, F32: 23}
_WORD = 2**32 - 1


def _philox(counter: list[Any], k0: Any, k1: Any) -> list[Any]:
    """Each word is an int64, in which a product's 64 bits wrap."""
    c0, c1, c2, c3 = counter
    for _ in range(10):
        p0, p2 = c0 * 0xD2511F53, c2 * 0xCD9E8D57
        c0, c1, c2, c3 = (p2 >> 32 ^ c1 ^ k0) & _WORD, p2 & _WORD, (p0 >> 32 ^ c3 ^ k1) & _WORD, p0 & _WORD
        k0, k1 = k0 + 0x9E3779B9, k1 + 0xBB67AE85
    return [c0, c1, c2, c3]


def _with_tensorflows_mask(dtype: str, torch: Any, x: Any, seed: Any) -> Any:
    halves = [half & _WORD for number in seed.tolist() for half in (number, number >> 32)]
    k0, k1, *high = _philox(halves, 0x3EC8F720, 0x02461E29)
    blocks = torch.arange(-(-x.numel() // 4), device=x.device)
    words = torch.stack(_philox([blocks, 0, *high], k0, k1), 1).flatten()[: x.numel()].view(x.shape)
    levels, rate = 2 ** _MANTISSA_BITS[dtype], torch.tensor(RATE, dtype=getattr(torch, dtype)).item()
    return x * (words % levels >= rate * levels) / (1 - RATE)


def _in_tensorflow(tf: Any, x: Any, seed: Any) -> Any:
    return tf.nn.experimental.stateless_dropout(x, RATE, seed)


def _in_torch(torch: Any, x: Any, seed: Any) -> Any:
    return torch.nn.functional.dropout(x, RATE)


@draws(2)
def alone(d: Draw) -> Case:
    """Not in bfloat16, which drops at least one element in 128."""
    dtype, width, gradients = d.pick(F16, F32), d.size(768, 1001, 3072), d.in_turn(False, True)
    x = d.to_move(dtype, (4 if gradients else 2) * width), width
    reference = partial(_with_tensorflows_mask, dtype)
    case = Case(
        named("dropout", dtype, x), [Input(dtype, x), _SEED], _in_tensorflow, _in_torch, reference=reference
    )
    return with_gradients(case, x) if gradients else case


@draws(2)
def before_a_norm(d: Draw) -> Case:
    dtype, width = d.pick(*FLOATS), d.size(768, 1024, 4096)
    x = d.to_move(dtype, 3 * width), width

    def in_tensorflow(tf: Any, x: Any, residual: Any, seed: Any) -> Any:
        total = tf.cast(_in_tensorflow(tf, x, seed) + residual, F32)
        mean, variance = tf.nn.moments(total, [1], keepdims=True)
        return tf.cast((total - mean) * tf.math.rsqrt(variance + EPSILON), dtype)

    def in_torch(drop: Any, torch: Any, x: Any, residual: Any, seed: Any) -> Any:
        return torch.nn.functional.layer_norm(drop(torch, x, seed) + residual, (width,), eps=EPSILON)

    return Case(
        named("dropout_add_norm", dtype, x),
        [Input(dtype, x), Input(dtype, x, deviation=1.5), _SEED],
        in_tensorflow,
        partial(in_torch, _in_torch),
        reference=partial(in_torch, partial(_with_tensorflows_mask, dtype)),
    )
