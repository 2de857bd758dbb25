"""The candidates of attention."""

import itertools
import math
from dataclasses import replace
from functools import partial

from tfbridge.backends.gpu.candidates.steps import COMPILED, Offer, Step
from tfbridge.backends.gpu.codegen.attention import Reach, attention_steps
from tfbridge.backends.gpu.codegen.attention_tiling import (
    SMALLEST_ATTENTION_TILING,
    AttentionTiling,
    attention_groups,
    attention_tilings,
)
from tfbridge.backends.gpu.codegen.products import LEAST_SIDE
from tfbridge.backends.gpu.codegen.source import Numbers
from tfbridge.backends.gpu.fusion.attention import read_attention
from tfbridge.backends.gpu.fusion.masks import read_mask
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store, make_kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Buffer,
    Position,
    Reduction,
    Scalar,
    apply,
    cast,
    literal,
    load,
)
from tfbridge.backends.gpu.libraries.attend import InLibrary, attend_steps
from tfbridge.backends.gpu.target import Target
from tfbridge.ir import Combine, Fn, TensorType
from tfbridge.ir.index import ZERO, Axis
from tfbridge.ir.types import F32, I32

LEAST_SKIPPING_KEYS = 512
LEAST_SKIPPING_CACHE = 128
LEAST_SKIPPING_SCORES = 1 << 20
SCORES_FOR_EACH_OF_THE_MASK = 4
"""With a larger mask, reading it one more time may cost more than skipping saves."""
LEAST_LIBRARY_OPERATIONS = 5e9
"""cuDNN compiles for about a second."""


def attention_offer(kernel: Kernel, tf32: bool, target: Target) -> Offer:
    """Made-up data has no mask to skip by, so timing cannot decide whether to skip."""
    survey, reach = _survey(kernel) or (None, None)
    tilings = attention_tilings(kernel, tf32, target)
    if reach and not survey:
        # Nor would it say how much of a cache is filled.
        tilings = dict(itertools.islice(tilings.items(), 1))

    def steps(tiling: AttentionTiling, numbers: Numbers) -> list[Step]:
        return [*([survey] if survey else []), *attention_steps(kernel, tiling, tf32, reach, numbers)]

    offer: Offer = {name: partial(steps, each) for name, each in tilings.items()}
    if kernel.operations >= LEAST_LIBRARY_OPERATIONS and (in_library := attend_steps(kernel)):
        offer[f"cuDNN {COMPILED}"] = partial(_checked, kernel, in_library, target)
    return offer


def _checked(kernel: Kernel, in_library: InLibrary, target: Target, numbers: Numbers) -> list[Step]:
    """Where a mask may be too small for the scores, a generated kernel follows that works only if it is."""
    if in_library.largest_product == math.inf:
        return in_library.steps
    parts = read_attention(kernel)
    (of_query, query), (of_key, key) = (
        _longest(kernel, x, parts.scores.over) for x in (parts.query, parts.key)
    )
    safe = apply(Fn.LT, apply(Fn.MUL, query, key), literal(in_library.largest_product**2, F32))
    tiling = next(iter(attention_tilings(kernel, False, target).values()), SMALLEST_ATTENTION_TILING)
    again = attention_steps(kernel, replace(tiling, parts=1), False, None, numbers, unless=safe)
    return [*of_query, *of_key, *in_library.steps, *again]


def _longest(kernel: Kernel, vectors: Scalar, depth: frozenset[Axis]) -> tuple[list[Kernel], Scalar]:
    """The kernels that find the largest of the vectors' squared lengths, and that number."""
    rows, wide = [axis for axis in kernel.axes if axis in vectors.axes - depth], cast(vectors, F32)
    squared = Reduction(F32, Combine.SUM, apply(Fn.MUL, wide, wide), depth)
    each = Store(Buffer(TensorType(F32, (volume(rows),))), position(rows), squared)
    largest = Reduction(F32, Combine.MAX, load(each.buffer, each.offset), frozenset(rows))
    kept = Store(Buffer(TensorType(F32, ())), ZERO, largest)
    return [make_kernel(rows, depth, [each]), make_kernel((), rows, [kept])], load(kept.buffer, ZERO)


def _survey(kernel: Kernel) -> tuple[Kernel | None, Reach] | None:
    """Which keys each query sees, if that may pay to know, and the kernel that finds it from the mask.

    A few queries over a cache need no such kernel: to look at the mask takes them less time than a launch.
    """
    parts, (batch, queries, _, keys, _) = read_attention(kernel), attention_groups(kernel)
    mask, scores = read_mask(parts.logit, parts.scores), volume(batch + queries + keys)
    if not mask or mask.visible.axes.isdisjoint(keys):
        return None
    over_a_cache = volume(queries) <= LEAST_SIDE and volume(keys) >= LEAST_SKIPPING_CACHE
    large = volume(keys) >= LEAST_SKIPPING_KEYS and scores >= LEAST_SKIPPING_SCORES
    if not over_a_cache and (not large or SCORES_FOR_EACH_OF_THE_MASK * volume(mask.visible.axes) > scores):
        return None

    def along_keys(combine: Combine, x: Scalar) -> Scalar:
        return Reduction(I32, combine, x, frozenset(keys))

    place, zero = position(keys), literal(0, I32)
    first = along_keys(
        Combine.MIN, apply(Fn.SELECT, mask.visible, Position(I32, place), literal(volume(keys), I32))
    )
    end = along_keys(Combine.MAX, apply(Fn.SELECT, mask.visible, Position(I32, place + 1), zero))
    if over_a_cache:
        return None, Reach(first, end, None)
    all_clear = apply(Fn.EQ, along_keys(Combine.SUM, cast(mask.clear, I32)), apply(Fn.SUB, end, first))
    rows = [axis for axis in batch + queries if axis in mask.visible.axes]
    stores = [
        Store(Buffer(TensorType(I32, (volume(rows),))), position(rows), x)
        for x in (first, end, apply(Fn.SELECT, all_clear, end, zero))
    ]
    return make_kernel(rows, keys, stores), Reach(*(load(store.buffer, store.offset) for store in stores))
