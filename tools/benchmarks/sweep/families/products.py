"""Matrix products: large, skinny, batched, and with an epilogue."""

import math
from typing import Any

from tools.benchmarks.sweep.case import (
    BF16,
    C64,
    F16,
    F32,
    F64,
    FLOATS,
    HALVES,
    Case,
    Input,
    Shape,
    named,
    with_gradients,
)
from tools.benchmarks.sweep.drawing import Draw, draws


def product(dtype: str, batch: Shape, m: int, k: int, n: int, flags: str = "nn") -> Case:
    adjoint_a, adjoint_b = (flag == "t" for flag in flags)
    a, b = (k, m) if adjoint_a else (m, k), (n, k) if adjoint_b else (k, n)
    return Case(
        named("matmul", flags, dtype, (*batch, m, k, n)),
        [Input(dtype, batch + a), Input(dtype, batch + b, deviation=k**-0.5)],
        lambda tf, x, y: tf.matmul(x, y, adjoint_a=adjoint_a, adjoint_b=adjoint_b),
        lambda torch, x, y: (x.mH if adjoint_a else x) @ (y.mH if adjoint_b else y),
        math.prod(batch) * m * k * n,
    )


@draws(4)
def large(d: Draw) -> Case:
    dtype = d.in_turn(F16, BF16, F32, d.pick(F64, C64))
    k, n = d.size(768, 1000, 1280, 2048, 4096), d.size(1024, 1001, 3072, 5120, 11008)
    return product(dtype, (), d.to_multiply(dtype, k * n, k + n), k, n, d.pick("nn", "nt", "tn"))


@draws(3)
def skinny(d: Draw) -> Case:
    dtype, few, width = d.pick(*FLOATS), d.size(1, 4, 8, 24), d.size(2048, 4096, 5120)
    many = d.to_move(dtype, width)
    sizes, flags = d.in_turn(
        ((few, width, many), d.pick("nn", "nt")),
        ((many, width, few), "nn"),
        ((d.size(64, 96), many * 32, d.size(32, 64)), "tn"),
    )
    return product(dtype, (), *sizes, flags)


@draws(4)
def batched(d: Draw) -> Case:
    dtype = d.in_turn(F32, F16, BF16, C64)
    m, k, n = (d.size(*d.in_turn((3, 6, 9), (17, 32, 49), (64, 197, 512), (32, 100, 256))) for _ in range(3))
    batch = d.to_multiply(dtype, m * k * n, m * k + k * n + m * n)
    return product(dtype, (batch,), m, k, n, d.pick("nn", "nt", "tn"))


@draws(2)
def dense(d: Draw) -> Case:
    dtype, k, n = d.pick(*FLOATS), d.size(256, 768, 1024, 2048), d.size(512, 1000, 3072, 4096)
    activation, gradients = d.pick("gelu", "silu"), d.in_turn(False, True)
    passes = 3 if gradients else 1
    m = d.to_multiply(dtype, passes * k * n, passes * (k + n))

    def in_torch(torch: Any, x: Any, w: Any, bias: Any) -> Any:
        return getattr(torch.nn.functional, activation)(torch.addmm(bias, x, w))

    case = Case(
        named("dense", activation, dtype, (m, k, n)),
        [Input(dtype, (m, k)), Input(dtype, (k, n), deviation=k**-0.5), Input(dtype, (n,))],
        lambda tf, x, w, bias: getattr(tf.nn, activation)(tf.nn.bias_add(x @ w, bias)),
        in_torch,
        m * k * n,
    )
    return with_gradients(case, (m, n), 3) if gradients else case


@draws(1)
def gated(d: Draw) -> Case:
    dtype, k, n = d.pick(*HALVES), d.size(1024, 2048, 4096), d.size(2816, 5632, 8192)
    m = d.to_multiply(dtype, 2 * k * n, k + n)
    return Case(
        named("gated", dtype, (m, k, n)),
        [Input(dtype, (m, k)), *[Input(dtype, (k, n), deviation=k**-0.5)] * 2],
        lambda tf, x, gate, up: tf.nn.silu(x @ gate) * (x @ up),
        lambda torch, x, gate, up: torch.nn.functional.silu(x @ gate) * (x @ up),
        2 * m * k * n,
    )
