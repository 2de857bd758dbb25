"""Runs attention with cuDNN, if it has no mask or a causal one."""

import math
from typing import NamedTuple

import numpy as np

from tfbridge.backends.gpu.codegen.attention_tiling import attention_groups
from tfbridge.backends.gpu.codegen.contiguity import Group, by_stride
from tfbridge.backends.gpu.fusion.attention import Attention, read_attention
from tfbridge.backends.gpu.fusion.masks import HIGHEST_ADDED, HIGHEST_FILL, Mask, is_causal, read_mask
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT, Attend, Launch, Pointer
from tfbridge.backends.gpu.kernel_ir.evaluation import evaluate
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, make_kernel, position, volume
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Buffer,
    Literal,
    Load,
    Reduction,
    Scalar,
    arguments_of,
    cast,
    load,
    postorder,
    replacing,
    uncast,
)
from tfbridge.backends.gpu.libraries.epilogue import pointer_to
from tfbridge.ir import Fn, Shape, TensorType
from tfbridge.ir.index import Index
from tfbridge.ir.types import HALVES


def _scale(logit: Scalar, scores: Scalar) -> float | None:
    """The number by which the scores are multiplied, if nothing else is done to them."""
    logit = uncast(logit)
    match arguments_of(logit, Fn.MUL), arguments_of(logit, Fn.DIV):
        case ([inner, Literal() as factor], _) | ([Literal() as factor, inner], _):
            return (scale := _scale(inner, scores)) and scale * float(factor.value)
        case _, [inner, Literal() as divisor] if divisor.value:
            return (scale := _scale(inner, scores)) and scale / float(divisor.value)
    return 1.0 if logit is scores else None


def _strides(offset: Index, groups: list[Group]) -> Shape | None:
    """The offset as [batch, heads, tokens, width], if cuDNN can address it."""
    steps = [offset.stride(group[-1]) if group else 0 for group in groups]
    rebuilt = sum((position(group) * step for group, step in zip(groups, steps)), Index({}, offset.constant))
    outer = [step for group, step in zip(groups, steps[:-1]) if group]
    aligned = all(n % (ALIGNMENT // 2) == 0 for n in [offset.constant, volume(groups[-1]), *outer])
    if rebuilt != offset or steps[-1] != 1 or not aligned or min(outer, default=1) <= 0:
        return None
    whole = max(volume(group) * step for group, step in zip(groups, steps))
    return tuple(step or whole for step in steps)


class InLibrary(NamedTuple):
    steps: list[Kernel | Launch]
    largest_product: float
    """The result is right unless a query's product with a key exceeds this, and shows through the mask."""


def _causal_mask(parts: Attention, tokens: Group, keys: Group) -> Mask | None:
    mask = read_mask(parts.logit, parts.scores)
    if not mask or len(tokens + keys) != 2:
        return None
    if mask.bias:
        corner = evaluate(mask.bias, {tokens[0]: np.array(0), keys[0]: np.array(keys[0].extent - 1)}, {})
        mask = (
            None
            if corner is None
            else read_mask(parts.logit, parts.scores, max(float(corner), HIGHEST_ADDED))
        )
    hides = mask and mask.level <= HIGHEST_FILL
    return (
        mask
        if mask and hides and all(is_causal(x, *tokens, *keys) for x in {mask.visible, mask.clear})
        else None
    )


def _takes_softmax_as_it_is(parts: Attention, mask: Mask | None) -> bool:
    """Keras also zeroes the hidden weights, which changes nothing."""
    choices = map(uncast, arguments_of(uncast(parts.weight), Fn.SELECT))
    return uncast(parts.weight) is parts.softmax or bool(
        mask and parts.chosen is mask.visible and parts.softmax in choices
    )


def attend_steps(kernel: Kernel) -> InLibrary | None:
    parts, (batch, queries, width, keys, depth) = read_attention(kernel), attention_groups(kernel)
    query, key, value, dtype = parts.query, parts.key, parts.value, parts.value.dtype
    if not (isinstance(query, Load) and isinstance(key, Load) and isinstance(value, Load)):
        return None
    if dtype not in HALVES or query.guard or key.guard or value.guard or not (queries and width and depth):
        return None
    after = postorder([store.value for store in kernel.stores], lambda x: x is parts.context)
    if any(isinstance(x, Reduction) for x in after):
        return None
    # Query heads that share their keys are the shorter axes among the queries.
    tokens = (max(queries, key=lambda axis: axis.extent),)
    sharing = by_stride([axis for axis in queries if axis not in tokens], query.offset)
    batch = by_stride(batch, query.offset)
    samples, heads = batch[:-1], batch[-1:]
    mask = _causal_mask(parts, tokens, keys)
    scale = _scale(mask.unmasked if mask else parts.logit, parts.scores)
    if scale is None or not 0 < scale < math.inf or not _takes_softmax_as_it_is(parts, mask):
        return None

    store, result = kernel.stores[0], [samples, heads + sharing, tokens, width]
    out, out_strides, afterwards = pointer_to(store.buffer, store.offset), _strides(store.offset, result), []
    if (
        len(kernel.stores) > 1
        or store.value is not cast(parts.context, dtype)
        or store.guard
        or not out_strides
    ):
        offset = position([axis for group in result for axis in group])
        out, out_strides = (
            Pointer(Buffer(TensorType(dtype, (volume(kernel.rows),)))),
            _strides(offset, result),
        )
        change = replacing({parts.context: cast(load(out.buffer, offset), parts.context.dtype)})
        afterwards.append(make_kernel(kernel.rows, (), [each.rebuilt(change) for each in kernel.stores]))
    query_strides = _strides(query.offset, [samples, heads + sharing, tokens, depth])
    key_strides = _strides(key.offset, [samples, heads, keys, depth])
    value_strides = _strides(value.offset, [samples, heads, keys, width])
    if not (query_strides and key_strides and value_strides and out_strides):
        return None
    shapes = (
        (volume(samples), volume(heads + sharing), volume(tokens), volume(depth)),
        (volume(samples), volume(heads), volume(keys), volume(depth)),
        (volume(samples), volume(heads), volume(keys), volume(width)),
        tuple(map(volume, result)),
    )
    call = Attend(dtype, shapes, (query_strides, key_strides, value_strides, out_strides), scale, bool(mask))
    launch = Launch(call, (*(pointer_to(x.buffer, x.offset) for x in (query, key, value)), out))
    may_show = mask and mask.level > HIGHEST_ADDED
    return InLibrary([launch, *afterwards], -mask.level / 4 / scale if mask and may_show else math.inf)
