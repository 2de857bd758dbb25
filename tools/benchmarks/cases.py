"""The kernel cases. Each is written once, over a dialect `o` that TensorFlow and every peer speak."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

BYTES_PER_MICROSECOND = 3.0e6
OPERATIONS_PER_MICROSECOND = {"float16": 798e6, "float32": 400e6}
"""What an H100 reaches. Float32 products run in TF32."""
FASTER_MEMORIES = {"NVIDIA H200": 4.3e6}
"""The bytes that a copy reads and writes in a microsecond, on cards that compute as an H100 does."""

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    group: str
    dtype: str
    shapes: list[Shape]
    function: Callable[..., Any]
    multiplications: int = 0

    def floor(self, bytes_moved: int, bytes_per_microsecond: float) -> float:
        """The microseconds that memory or the tensor cores need at least."""
        arithmetic = 2 * self.multiplications / OPERATIONS_PER_MICROSECOND[self.dtype]
        return max(bytes_moved / bytes_per_microsecond, arithmetic)

    @property
    def tolerance(self) -> float:
        return 2e-3 if self.dtype == "float16" or self.multiplications else 1e-5


def _by_head(o: Any, x: Any) -> Any:
    return o.transpose(x, (0, 2, 1, 3))


def _scores(o: Any, q: Any, k: Any) -> Any:
    return o.matmul(_by_head(o, q), _by_head(o, k), adjoint_b=True)


def _context(o: Any, weights: Any, v: Any) -> Any:
    return o.reshape(_by_head(o, o.matmul(weights, _by_head(o, v))), (v.shape[0], weights.shape[2], -1))


def _attention(o: Any, q: Any, k: Any, v: Any, mask: Any) -> Any:
    return _context(o, o.softmax(_scores(o, q, k) * q.shape[-1] ** -0.5 + mask), v)


def _normalized(o: Any, x: Any, axes: Shape) -> Any:
    wide = o.widen(x)
    centred = wide - o.mean(wide, axes)
    return o.cast(centred * o.rsqrt(o.mean(centred * centred, axes) + 1e-5), x.dtype)


def _add_gelu(o: Any, a: Any, b: Any) -> Any:
    x = o.transpose(a + 1, (0, 2, 1)) + b
    return 0.5 * x * (1 + o.erf(x * 0.5**0.5))


def _channel_mean(o: Any, a: Any, b: Any) -> Any:
    return o.mean(o.transpose(a, (0, 2, 3, 1)) * b, (3,))


def _channel_norm(o: Any, a: Any, b: Any) -> Any:
    return o.transpose(_normalized(o, o.transpose(a, (0, 2, 3, 1)) + b, (3,)), (0, 3, 1, 2))


def _group_norm(o: Any, x: Any) -> Any:
    return o.reshape(_normalized(o, o.reshape(x, (*x.shape[:3], 32, -1)), (1, 2, 4)), tuple(x.shape))


def _pixel_shuffle(o: Any, x: Any) -> Any:
    batch, channels, height, width = x.shape
    blocks = o.transpose(o.reshape(x, (batch, channels // 4, 2, 2, height, width)), (0, 1, 4, 2, 5, 3))
    return o.relu(o.reshape(blocks, (batch, channels // 4, 2 * height, 2 * width)))


def _projection(o: Any, x: Any, w: Any, bias: Any) -> Any:
    return _by_head(o, o.einsum("abc,cde->abde", x, w) + bias)


def _product(dtype: str, a: Shape, b: Shape, multiplications: int, **flags: bool) -> Case:
    return Case("core", dtype, [a, b], lambda o, x, y: o.matmul(x, y, **flags), multiplications)


def _einsum(dtype: str, equation: str, *shapes: Shape) -> Case:
    labels = equation.split("->")[0].split(",")
    sizes = {label: size for names, shape in zip(labels, shapes) for label, size in zip(names, shape)}
    return Case("core", dtype, list(shapes), lambda o, *x: o.einsum(equation, *x), math.prod(sizes.values()))


def _transpose(dtype: str, shape: Shape, perm: Shape) -> Case:
    return Case("core", dtype, [shape], lambda o, x: o.transpose(x, perm))


def _attention_case(batch: int, tokens: int, heads: int, depth: int) -> Case:
    shapes = [(batch, tokens, heads, depth)] * 3 + [(batch, 1, 1, tokens)]
    return Case("attention", HALF, shapes, _attention, 2 * batch * heads * tokens**2 * depth)


HALF, FLOAT = "float16", "float32"
_SQUARES, _HEADS = (64, 1024, 1024), (64, 384, 12, 64)

CASES = {
    "bmm_nn": _product(HALF, _SQUARES, _SQUARES, 2**36),
    "bmm_adj_x": _product(HALF, _SQUARES, _SQUARES, 2**36, adjoint_a=True),
    "bmm_adj_y": _product(HALF, _SQUARES, _SQUARES, 2**36, adjoint_b=True),
    "bmm_adj_xy_tf32": _product(FLOAT, _SQUARES, _SQUARES, 2**36, adjoint_a=True, adjoint_b=True),
    "heads_scores": Case("core", HALF, [_HEADS, _HEADS], _scores, math.prod(_HEADS) * 384),
    "heads_context": Case("core", HALF, [(64, 12, 384, 384), _HEADS], _context, math.prod(_HEADS) * 384),
    "tiny_4x4": _product(FLOAT, (2**20, 4, 4), (2**20, 4, 4), 2**26),
    "tiny_16x16": _product(HALF, (2**17, 16, 16), (2**17, 16, 16), 2**29, adjoint_b=True),
    "dlrm_interaction": Case(
        "core", HALF, [(2**15, 27, 128)], lambda o, x: o.matmul(x, x, adjoint_b=True), 2**22 * 27**2
    ),
    "broadcast_batch": _product(HALF, (32, 1, 512, 64), (1, 16, 64, 512), 2**33),
    "grouped_decode": _product(HALF, (32, 8, 4, 1, 128), (32, 8, 1, 4096, 128), 2**29, adjoint_b=True),
    "unaligned_197": _product(HALF, (768, 197, 197), (768, 197, 64), 768 * 197**2 * 64),
    "einsum_projection": Case(
        "core", HALF, [(64, 384, 768), (768, 12, 64), (12, 64)], _projection, 64 * 384 * 768**2
    ),
    "einsum_bilinear": _einsum(HALF, "bi,ijk,bj->bk", (8192, 128), (128, 128, 128), (8192, 128)),
    "einsum_4d": _einsum(FLOAT, "aebf,dfce->abcd", (64,) * 4, (64,) * 4),
    "einsum_6d": _einsum(FLOAT, "degb,gfac->abcdef", (24, 16, 24, 16), (24, 16, 24, 16)),
    "einsum_triangle": _einsum(HALF, "ikc,jkc->ijc", (384, 384, 128), (384, 384, 128)),
    "transpose_2d": _transpose(FLOAT, (8192, 8192), (1, 0)),
    "transpose_nhwc": _transpose(HALF, (128, 112, 112, 64), (0, 3, 1, 2)),
    "transpose_heads": _transpose(HALF, (256, 384, 12, 64), (0, 2, 1, 3)),
    "transpose_6d": _transpose(FLOAT, (20,) * 6, (5, 3, 1, 4, 0, 2)),
    "transpose_rgb": _transpose(FLOAT, (64, 512, 512, 3), (0, 3, 1, 2)),
    "transpose_add_gelu": Case("fusion", HALF, [_SQUARES, _SQUARES], _add_gelu),
    "transposed_reduce": Case("fusion", FLOAT, [(64, 256, 56, 56), (64, 56, 56, 256)], _channel_mean),
    "transposed_layernorm": Case("fusion", HALF, [(128, 256, 56, 56), (128, 56, 56, 256)], _channel_norm),
    "groupnorm_nhwc": Case("fusion", HALF, [(32, 64, 64, 320)], _group_norm),
    "pixel_shuffle_relu": Case("fusion", HALF, [(16, 256, 128, 128)], _pixel_shuffle),
    "attention_384": _attention_case(*_HEADS),
    "attention_4096": _attention_case(4, 4096, 16, 128),
}
