"""The generator of random bits, Philox 4x32-10. Generated kernels call it."""

import triton
import triton.language as tl


@triton.jit
def word(key: tl.tensor, low: tl.tensor, high: tl.tensor, block: tl.tensor, which: tl.tensor) -> tl.tensor:
    """Only the last line reads `which`, so the compiler shares the rounds among a thread's neighbours."""
    moved = low + block.to(tl.uint64)
    carried = high + (moved < low).to(tl.uint64)
    c0, c1 = moved.to(tl.uint32), (moved >> 32).to(tl.uint32)
    c2, c3 = carried.to(tl.uint32), (carried >> 32).to(tl.uint32)
    k0, k1 = key.to(tl.uint32), (key >> 32).to(tl.uint32)
    m0, m2 = tl.full([], 0xD2511F53, tl.uint32), tl.full([], 0xCD9E8D57, tl.uint32)
    step0, step1 = tl.full([], 0x9E3779B9, tl.uint32), tl.full([], 0xBB67AE85, tl.uint32)
    for _ in tl.static_range(10):
        c0, c1, c2, c3 = tl.umulhi(c2, m2) ^ c1 ^ k0, c2 * m2, tl.umulhi(c0, m0) ^ c3 ^ k1, c0 * m0
        k0, k1 = k0 + step0, k1 + step1
    is_even = (which & 1) == 0
    return tl.where((which & 2) == 0, tl.where(is_even, c0, c1), tl.where(is_even, c2, c3))
