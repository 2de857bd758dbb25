"""Finds attention among the kernels, however it was spelled: a product, a softmax and another product."""

from dataclasses import dataclass

from tfbridge.backends.gpu.fusion.alignment import Alignment
from tfbridge.backends.gpu.fusion.groups import Group, Groups
from tfbridge.backends.gpu.fusion.join import Refused, forwarded, handed_over
from tfbridge.backends.gpu.kernel import Kernel, Kind, volume
from tfbridge.backends.gpu.scalars import (
    Apply,
    Buffer,
    Contraction,
    Load,
    Reduction,
    Scalar,
    postorder,
    uncast,
)
from tfbridge.ir import Combine, Elementwise, Fn, merge_origins
from tfbridge.ir.types import F32

LARGEST_HEAD = 256


@dataclass(frozen=True)
class Attention:
    """The parts of `context`, which is the sum over keys of g(softmax(logit)) * value for a linear g."""

    scores: Contraction
    logit: Scalar
    softmax: Scalar
    weight: Scalar
    """g(softmax): casts, and masks applied after the softmax."""
    query: Scalar
    key: Scalar
    value: Scalar
    context: Contraction


def _operands(x: Scalar, fn: Fn) -> tuple[Scalar, ...]:
    x = uncast(x)
    return tuple(map(uncast, x.arguments)) if isinstance(x, Apply) and x.op == Elementwise(fn) else ()


def _is_reduction_of(x: Scalar, combine: Combine, operand: Scalar) -> bool:
    return isinstance(x, Reduction) and x.combine is combine and uncast(x.operand) is operand


def _logit_of(softmax: Scalar) -> Scalar | None:
    match _operands(softmax, Fn.DIV):
        case [power, total] if _is_reduction_of(total, Combine.SUM, power):
            for shifted in _operands(power, Fn.EXP):
                match _operands(shifted, Fn.SUB):
                    case [logit, largest] if _is_reduction_of(largest, Combine.MAX, logit):
                        return logit
    return None


def _has_reduction(x: Scalar) -> bool:
    return any(isinstance(scalar, Reduction) for scalar in postorder([x]))


def _softmax_in(weight: Scalar) -> Scalar:
    """Look through multiplications by what does not depend on a reduction."""
    while factors := [x for x in _operands(weight, Fn.MUL) if _has_reduction(x)]:
        if len(factors) > 1:
            break
        weight = factors[0]
    return uncast(weight)


def read_attention(kernel: Kernel) -> Attention | None:
    """The kernel's parts, if one pass over the keys can compute it."""
    scores, context = kernel.every(Contraction)
    weight, value = context.operands if isinstance(context.y, Load) else context.operands[::-1]
    softmax = _softmax_in(weight)
    logit = _logit_of(softmax)
    query, key = scores.operands if scores.y.axes & context.over else scores.operands[::-1]
    if logit is None or _has_reduction(logit) or query.axes & context.over:
        return None
    plain = all(isinstance(x, Load) and x.axes >= scores.over for x in (query, key))
    plain &= isinstance(value, Load) and value.axes >= context.over and key.axes >= context.over
    sizes = volume(scores.over), volume(value.axes - weight.axes - context.over)
    if not plain or max(sizes) > LARGEST_HEAD or not scores.dtype == context.dtype == F32:
        return None
    return Attention(scores, logit, softmax, weight, query, key, value, context)


def _inlined(first: Kernel, second: Kernel) -> Kernel:
    """The second kernel, computing the first's only store in place. It takes over the first's reduced axes."""
    alignment = Alignment(first, second)
    for store, load in handed_over(first, second):
        alignment.match(store.offset, load.offset)
    first, second = first.substituted(alignment.mapping), second.substituted(alignment.mapping)
    if any(scalar.over != set(second.reduced) for scalar in first.every(Reduction)):
        raise Refused("the softmax and the product run along different axes")
    reduced = tuple(dict.fromkeys(second.reduced + first.reduced))
    origins = merge_origins(first.origins, second.origins)
    return Kernel(second.rows, reduced, forwarded(first, second).stores, origins)


def _private_producers(groups: Groups, group: Group, kind: Kind, outputs: set[Buffer]) -> list[Group]:
    """Producers of one buffer that only `group` reads."""
    return [
        producer
        for producer in groups.producers(group)
        if producer.kernel.kind is kind and len(producer.kernel.stores) == 1
        if producer.kernel.stores[0].buffer not in outputs and groups.consumers(producer) == [group]
    ]


def fuse_attention(groups: Groups, outputs: set[Buffer]) -> None:
    for context in [group for group in groups.alive if group.kernel.kind is Kind.PRODUCT]:
        chains = (
            (softmax, scores)
            for softmax in _private_producers(groups, context, Kind.REDUCTION, outputs)
            for scores in _private_producers(groups, softmax, Kind.PRODUCT, outputs)
        )
        for softmax, scores in chains:
            try:
                kernel = _inlined(_inlined(scores.kernel, softmax.kernel), context.kernel).simplified()
            except Refused:
                continue
            if read_attention(kernel):
                groups.merge(kernel, context, softmax, scores)
                break
