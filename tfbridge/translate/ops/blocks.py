"""Ops that move blocks between an image's dimensions, and the one that reorders a list of those."""

import math
from collections.abc import Mapping
from typing import Any

from tfbridge.ir import Array, Builder, Shape, Value
from tfbridge.ir.types import REALS, format_shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._shared import host_ints, host_margins, require_min_rank, require_rank
from tfbridge.translate.registry import translates


def _channels_last_only(attrs: Mapping[str, Any]) -> str | None:
    layout = attrs["data_format"]
    return None if layout == "NHWC" else f"TensorFlow's CPU has no kernel for data_format {layout}"


def _divide(size: int, divisor: int, subject: str) -> int:
    if size % divisor:
        raise Mismatch(f"{subject} must be a multiple of {divisor} to make whole blocks, but is {size}")
    return size // divisor


@translates("SpaceToDepth", refuses=_channels_last_only)
def space_to_depth(b: Builder, input: Value, *, block_size: int) -> Value:
    require_rank("input", input, 4)
    batch, height, width, depth = input.shape
    rows, columns = _divide(height, block_size, "dimension 1"), _divide(width, block_size, "dimension 2")
    blocks = b.reshape(input, (batch, rows, block_size, columns, block_size * depth))
    return b.reshape(b.transpose(blocks, (0, 1, 3, 2, 4)), (batch, rows, columns, block_size**2 * depth))


@translates("DepthToSpace", refuses=_channels_last_only)
def depth_to_space(b: Builder, input: Value, *, block_size: int) -> Value:
    require_rank("input", input, 4)
    batch, rows, columns, packed = input.shape
    depth = _divide(packed, block_size**2, "dimension 3")
    blocks = b.reshape(input, (batch, rows, columns, block_size, block_size * depth))
    image = b.transpose(blocks, (0, 1, 3, 2, 4))
    return b.reshape(image, (batch, rows * block_size, columns * block_size, depth))


def _block(input: Value, block_shape: Array) -> Shape:
    block = host_ints("block_shape", block_shape)
    if min(block, default=1) < 1:
        raise Mismatch(f"block_shape {format_shape(block)} must be positive")
    require_min_rank("input", input, 1 + len(block))
    return block


@translates("SpaceToBatchND", dtypes=REALS, host_inputs=("block_shape", "paddings"))
def space_to_batch(b: Builder, input: Value, block_shape: Array, paddings: Array) -> Value:
    block = _block(input, block_shape)
    before, after = host_margins("paddings", paddings, len(block))
    end = 1 + len(block)
    batch, rest = input.shape[0], input.shape[end:]
    counts = [
        _divide(input.shape[i + 1] + before[i] + after[i], size, f"dimension {i + 1} with its padding")
        for i, size in enumerate(block)
    ]
    padded = b.pad(input, (0, *before, *[0] * len(rest)), (0, *after, *[0] * len(rest)))
    blocks = b.reshape(padded, (batch, *(size for pair in zip(counts, block) for size in pair), *rest))
    order = *range(2, 2 * end - 1, 2), 0, *range(1, 2 * end - 1, 2), *range(2 * end - 1, blocks.rank)
    return b.reshape(b.transpose(blocks, order), (batch * math.prod(block), *counts, *rest))


@translates("BatchToSpaceND", dtypes=REALS, host_inputs=("block_shape", "crops"))
def batch_to_space(b: Builder, input: Value, block_shape: Array, crops: Array) -> Value:
    block = _block(input, block_shape)
    before, after = host_margins("crops", crops, len(block))
    end = 1 + len(block)
    batch = _divide(input.shape[0], math.prod(block), "dimension 0")
    counts, rest = input.shape[1:end], input.shape[end:]
    space = [count * size for count, size in zip(counts, block)]
    kept = []
    for axis, (size, low, high) in enumerate(zip(space, before, after), start=1):
        if low + high > size:
            raise Mismatch(
                f"crops of {low} and {high} exceed dimension {axis} of the result, which is {size}"
            )
        kept.append((low, size - high - low))
    blocks = b.reshape(input, (*block, batch, *counts, *rest))
    pairs = (axis for i in range(len(block)) for axis in (end + i, i))
    image = b.transpose(blocks, (len(block), *pairs, *range(2 * end - 1, blocks.rank)))
    image = b.reshape(image, (batch, *space, *rest))
    for axis, (start, count) in enumerate(kept, start=1):
        image = b.part(image, axis, start, count)
    return image


def _not_a_reordering(attrs: Mapping[str, Any]) -> str | None:
    source, target = attrs["src_format"], attrs["dst_format"]
    valid = (
        len(source) in (4, 5) and source.isascii() and sorted(set(source)) == sorted(source) == sorted(target)
    )
    return None if valid else "the formats must be two orders of the same 4 or 5 letters"


@translates("DataFormatVecPermute", refuses=_not_a_reordering)
def data_format_vec_permute(b: Builder, x: Value, *, src_format: str, dst_format: str) -> Value:
    require_rank("x", x, 1, 2)
    if x.rank == 2 and x.shape[1] != 2:
        raise Mismatch(f"dimension 1 must be 2, but is {x.shape[1]}")
    spatial = [letter for letter in src_format if letter in "DHW"[5 - len(src_format) :]]
    letters = list(src_format) if x.shape[0] == len(src_format) else spatial
    if x.shape[0] != len(letters) or len(letters) < len(src_format) - 2:
        raise Mismatch(
            f"dimension 0 must count all of '{src_format}' or its spatial part, but is {x.shape[0]}"
        )
    rows = [letters.index(letter) for letter in dst_format if letter in letters]
    return b.concat([b.slice_axis(x, 0, range(row, row + 1)) for row in rows], 0)
