"""XLA's reads and writes at a position, which they clamp, and the reversal of sequences of given lengths."""

from tfbridge.ir import Array, Fn, Gather, Shape, Value
from tfbridge.ir.types import I32
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._indices import require_in_range
from tfbridge.translate.ops._picks import Pick, block_of, read, with_block
from tfbridge.translate.ops._positions import Position, position_vector
from tfbridge.translate.ops._shared import host_sizes, replaced, require_one_per_axis, require_rank
from tfbridge.translate.registry import translates
from tfbridge.translate.sizes import at_most, larger, smaller


def _starts(b: Translation, name: str, vector: Value, input: Value) -> list[Position]:
    starts = position_vector(b, name, vector)
    require_one_per_axis(name, len(starts), input)
    return starts


def _require_fits(name: str, block: Shape, input: Value) -> None:
    for axis, (size, whole) in enumerate(zip(block, input.shape)):
        if not at_most(size, whole):
            raise Mismatch(f"{name} must fit into input, but dimension {axis} is larger: {size} vs {whole}")


@translates("XlaDynamicSlice", host_inputs=("size_indices",))
def dynamic_slice(b: Translation, input: Value, start_indices: Value, size_indices: Array) -> Value:
    starts, sizes = (
        _starts(b, "start_indices", start_indices, input),
        host_sizes("size_indices", size_indices),
    )
    require_one_per_axis("size_indices", len(sizes), input)
    _require_fits("the slice", sizes, input)
    moving = {axis: start for axis, start in enumerate(starts) if isinstance(start, Value)}
    picks = [
        Pick(0, whole) if isinstance(start, Value) else Pick(smaller(larger(start, 0), whole - size), size)
        for start, size, whole in zip(starts, sizes, input.shape)
    ]
    fixed = read(b, input, picks)
    return block_of(b, fixed, moving, [sizes[a] if a in moving else n for a, n in enumerate(fixed.shape)])


@translates("XlaDynamicUpdateSlice")
def dynamic_update_slice(b: Translation, input: Value, update: Value, indices: Value) -> Value:
    starts = _starts(b, "indices", indices, input)
    require_rank("update", update, input.rank)
    _require_fits("update", update.shape, input)
    return with_block(b, input, dict(enumerate(starts)), update)


@translates("ReverseSequence")
def reverse_sequence(
    b: Translation, input: Value, seq_lengths: Value, *, seq_dim: int, batch_dim: int
) -> Value:
    require_rank("seq_lengths", seq_lengths, 1)
    for name, axis in (("seq_dim", seq_dim), ("batch_dim", batch_dim)):
        if not 0 <= axis < input.rank:
            raise Mismatch(f"{name} must be a dimension of input, but is {axis} for rank {input.rank}")
    if seq_dim == batch_dim:
        raise Mismatch(f"seq_dim and batch_dim must differ, but both are {seq_dim}")
    if seq_lengths.size != (batch := input.shape[batch_dim]):
        raise Mismatch(
            f"seq_lengths must have an entry for each index of dimension {batch_dim} of input, "
            f"but has {seq_lengths.size} for {batch}"
        )
    if seq_lengths.size:
        where = f"lengths along dimension {seq_dim} of input"
        require_in_range(b, seq_lengths, input.shape[seq_dim] + 1, where, "length")
    if not input.size:
        return input
    lengths = b.reshape(b.cast(seq_lengths, I32), replaced((1,) * input.rank, batch_dim, batch))
    places = b.iota(replaced((1,) * input.rank, seq_dim, input.shape[seq_dim]), seq_dim)
    sources = b.select(b.apply(Fn.LT, places, lengths), b.sub(b.sub(lengths, 1), places), places)
    return b.emit(Gather(seq_dim), input, b.broadcast(sources, input.shape))
