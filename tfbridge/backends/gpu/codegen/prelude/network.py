"""A bitonic sorting network within a tile of integers, for generated kernels."""

import triton
import triton.language as tl

from tfbridge.backends.gpu.native.triton_compiler import num_warps


@triton.jit
def _window(x: tl.tensor, held: tl.constexpr, low: tl.constexpr) -> tl.tensor:
    """[held, rest]: each thread holds elements that lie `low` apart."""
    blocks = tl.reshape(x, [x.numel // (held * low), held, low])
    return tl.reshape(tl.permute(blocks, 1, 0, 2), [held, x.numel // held])


@triton.jit
def _flat(x: tl.tensor, low: tl.constexpr) -> tl.tensor:
    blocks = tl.reshape(x, [x.shape[0], x.shape[1] // low, low])
    return tl.reshape(tl.permute(blocks, 1, 0, 2), [x.numel])


@triton.jit
def _exchange(x: tl.tensor, apart: tl.constexpr) -> tl.tensor:
    """Orders the pairs that each thread holds `apart` from each other."""
    pairs = tl.reshape(x, [x.shape[0] // (2 * apart), 2, apart, x.shape[1]])
    first, second = tl.split(tl.permute(pairs, 0, 2, 3, 1))
    if x.dtype == tl.int64:
        # The compiler would compare twice.
        larger, smaller = tl.inline_asm_elementwise(
            "{ .reg .pred p; setp.gt.s64 p, $2, $3; selp.b64 $0, $2, $3, p; selp.b64 $1, $3, $2, p; }",
            "=&l,=&l,l,l",
            [first, second],
            (tl.int64, tl.int64),
            is_pure=True,
            pack=1,
        )
    else:
        larger, smaller = tl.maximum(first, second), tl.minimum(first, second)
    return tl.reshape(tl.permute(tl.join(larger, smaller), 0, 3, 1, 2), x.shape)


@triton.jit
def _merge_runs(x: tl.tensor, run_bits: tl.constexpr, held_bits: tl.constexpr) -> tl.tensor:
    """A bitonic merge. Threads trade elements only once for as many steps as one thread can do alone."""
    for window in tl.static_range((run_bits - 1) // held_bits, -1, -1):
        x = _merge_window(x, window * held_bits, min(run_bits, (window + 1) * held_bits), held_bits)
    return x


@triton.jit
def _merge_window(x: tl.tensor, first: tl.constexpr, end: tl.constexpr, held_bits: tl.constexpr) -> tl.tensor:
    low_bits: tl.constexpr = min(first, _bits(x.numel) - held_bits)
    held = _window(x, 1 << held_bits, 1 << low_bits)
    for bit in tl.static_range(end - 1, first - 1, -1):
        held = _exchange(held, 1 << (bit - low_bits))
    return _flat(held, 1 << low_bits)


@triton.constexpr_function
def _bits(count: int) -> int:
    return max(count.bit_length() - 1, 1)


@triton.jit
def merge(x: tl.tensor) -> tl.tensor:
    """Sorts rows that fall and then rise, largest first."""
    held_bits: tl.constexpr = _bits(x.numel // (32 * num_warps()))
    return tl.reshape(_merge_runs(tl.reshape(x, [x.numel]), _bits(x.shape[-1]), held_bits), x.shape)


@triton.jit
def sort(x: tl.tensor) -> tl.tensor:
    """A run that must come out rising is inverted meanwhile, so that every exchange goes the same way."""
    held_bits: tl.constexpr = _bits(x.numel // (32 * num_warps()))
    flat, places = tl.reshape(x, [x.numel]), tl.arange(0, x.numel) % x.shape[-1]
    for run_bits in tl.static_range(1, _bits(x.shape[-1]) + 1):
        turned = (places >> run_bits) ^ (places >> (run_bits - 1) if run_bits > 1 else 0)
        flat = _merge_runs(flat ^ -(turned & 1).to(x.dtype), run_bits, held_bits)
    return tl.reshape(flat, x.shape)
