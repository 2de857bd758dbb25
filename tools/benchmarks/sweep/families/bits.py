"""Work on the bits of integers: hashes, unpacking and Hamming distances."""

from typing import Any

from tools.benchmarks.sweep.case import I32, I64, Case, Input, named
from tools.benchmarks.sweep.drawing import Draw, draws


@draws(2)
def xorshift(d: Draw) -> Case:
    dtype, width = d.in_turn(I32, I64), d.size(256, 1000, 4096)
    x = d.to_move(dtype, 2 * width), width

    def in_tensorflow(tf: Any, x: Any) -> Any:
        x ^= tf.bitwise.left_shift(x, 13)
        x ^= tf.bitwise.right_shift(x, 17)
        return x ^ tf.bitwise.left_shift(x, 5)

    def in_torch(torch: Any, x: Any) -> Any:
        x = x ^ x << 13
        x = x ^ x >> 17
        return x ^ x << 5

    return Case(named("xorshift", dtype, x), [Input(dtype, x)], in_tensorflow, in_torch, exact=True)


@draws(1)
def unpack(d: Draw) -> Case:
    """The fields of each word, as packed weights hold them."""
    bits, width = d.pick(2, 4, 8), d.size(128, 512, 1376)
    x, mask = (d.to_move(I32, (1 + 32 // bits) * width), width), 2**bits - 1
    return Case(
        named("unpack", bits, x),
        [Input(I32, x)],
        lambda tf, x: tf.bitwise.right_shift(x[..., None], tf.range(0, 32, bits)) & mask,
        lambda torch, x: x[..., None] >> torch.arange(0, 32, bits, dtype=x.dtype, device=x.device) & mask,
        exact=True,
    )


@draws(1)
def hamming(d: Draw) -> Case:
    words = d.size(8, 32, 128)
    x = d.to_move(I32, words + 1), words

    def in_tensorflow(tf: Any, codes: Any, query: Any) -> Any:
        return tf.reduce_sum(tf.cast(tf.raw_ops.PopulationCount(x=codes ^ query), I32), 1)

    def in_torch(torch: Any, codes: Any, query: Any) -> Any:
        """PyTorch has no such count, so neighbouring fields are added until one is left."""
        x = codes ^ query
        for width, mask in (1, 0x55555555), (2, 0x33333333), (4, 0x0F0F0F0F), (8, 0x00FF00FF), (16, 0xFFFF):
            x = (x & mask) + (x >> width & mask)
        return x.sum(1, dtype=torch.int32)

    return Case(named("hamming", x), [Input(I32, x), Input(I32, x[1:])], in_tensorflow, in_torch, exact=True)
