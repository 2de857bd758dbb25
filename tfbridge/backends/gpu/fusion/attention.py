"""Finds attention among the kernels, however it was spelled: a product, a softmax and another product."""

from dataclasses import dataclass
from functools import partial, reduce

from tfbridge.backends.gpu.fusion.inlining import inlined, producers_of_kind, require_private
from tfbridge.backends.gpu.fusion.join import Refused, require
from tfbridge.backends.gpu.fusion.kernel_graph import KernelGraph
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, volume
from tfbridge.backends.gpu.kernel_ir.scalars import (
    Apply,
    Buffer,
    Contraction,
    Inside,
    Literal,
    Load,
    Reduction,
    Scalar,
    apply,
    arguments_of,
    postorder,
    uncast,
)
from tfbridge.ir import Cast, Combine, Elementwise, Fn, merge_origins
from tfbridge.ir.types import BOOL, F16, F32

LARGEST_HEAD = 256


@dataclass(frozen=True)
class Attention:
    """The parts of `context`, which is the sum over keys of g(softmax(logit)) * value for a linear g."""

    scores: Contraction
    logit: Scalar
    softmax: Scalar
    weight: Scalar
    """g(softmax): casts, and masks applied after the softmax."""
    chosen: Scalar | None
    """Where g passes the softmax on, if it puts zero in its place elsewhere."""
    query: Scalar
    key: Scalar
    value: Scalar
    context: Contraction

    @property
    def statistics(self) -> tuple[Scalar, Scalar]:
        """The largest logit, and the sum of the exponentials."""
        power, total = _operands(self.softmax, Fn.DIV)
        return _operands(_operands(power, Fn.EXP)[0], Fn.SUB)[1], total


def _operands(x: Scalar, fn: Fn) -> tuple[Scalar, ...]:
    x = uncast(x)
    return tuple(map(uncast, x.arguments)) if isinstance(x, Apply) and x.op == Elementwise(fn) else ()


def _is_reduction_of(x: Scalar, combine: Combine, operand: Scalar) -> bool:
    return isinstance(x, Reduction) and x.combine is combine and uncast(x.operand) is operand


def logit_of(softmax: Scalar) -> Scalar | None:
    match _operands(softmax, Fn.DIV):
        case [power, total] if _is_reduction_of(total, Combine.SUM, power):
            for shifted in _operands(power, Fn.EXP):
                match _operands(shifted, Fn.SUB):
                    case [logit, largest] if _is_reduction_of(largest, Combine.MAX, logit):
                        return logit
    return None


def _has_reduction(x: Scalar) -> bool:
    return any(isinstance(scalar, Reduction) for scalar in postorder([x]))


def _softmax_in(weight: Scalar) -> tuple[Scalar, Scalar | None]:
    """Look through what is linear in the softmax: factors, and choices between it and zero.

    Also returns where those choices take the softmax, if there are any.
    """
    conditions = []
    while True:
        factors = [x for x in _operands(weight, Fn.MUL) if _has_reduction(x)]
        match _operands(weight, Fn.DIV):
            case [divided, Literal()]:
                factors = [divided]
        match _operands(weight, Fn.SELECT):
            case [condition, inner, Literal() as zero] if zero.value == 0 and not _has_reduction(condition):
                conditions.append(condition)
            case [condition, Literal() as zero, inner] if zero.value == 0 and not _has_reduction(condition):
                conditions.append(apply(Fn.NOT, condition))
            case _ if len(factors) == 1:
                (inner,) = factors
            case _:
                return uncast(weight), reduce(partial(apply, Fn.AND), conditions) if conditions else None
        weight = inner


def _may_overflow(weight: Scalar, softmax: Scalar) -> bool:
    """The kernel applies the factors to weights that are not yet divided by their sum, and are at most 1."""
    before = postorder([weight], lambda x: x is softmax)
    products = {uncast(x) for x in before if _operands(x, Fn.MUL) and _has_reduction(x)}
    factors = (factor for x in products for factor in _operands(x, Fn.MUL) if not _has_reduction(factor))
    unbounded = [
        x
        for x in factors
        if not (isinstance(x, Apply) and x.arguments[0].dtype == BOOL and isinstance(x.op, Cast))
    ]
    return weight.dtype == F16 and (
        len(unbounded) > 1 or any(x.dtype != F16 and not isinstance(x, Literal) for x in unbounded)
    )


def _is_stored(x: Scalar) -> bool:
    """In one buffer, or in two that are concatenated."""
    return isinstance(x, Load) or [*map(type, arguments_of(x, Fn.SELECT))] == [Inside, Load, Load]


def read_attention(kernel: Kernel) -> Attention:
    """The kernel's parts. Raises Refused unless one pass over the keys can compute it."""
    require(len(kernel.every(Contraction)) == 2, "its logits are made of several products")
    scores, context = kernel.every(Contraction)
    weight, value = context.operands if _is_stored(context.y) else context.operands[::-1]
    softmax, chosen = _softmax_in(weight)
    logit = logit_of(softmax)
    query, key = scores.operands if scores.y.axes & context.over else scores.operands[::-1]
    if logit is None or _has_reduction(logit):
        raise Refused("what lies between the two products is not a softmax")
    require(not _may_overflow(weight, softmax), "float16 factors after the softmax may overflow together")
    require(not query.axes & context.over, "the queries vary with the keys")
    plain = all(_is_stored(x) and x.axes >= scores.over for x in (query, key))
    plain &= _is_stored(value) and value.axes >= context.over and key.axes >= context.over
    require(plain, "a query, key or value is a broadcast along an axis that is summed")
    require(context.axes.issuperset(kernel.rows), "its result is a broadcast")
    deepest = max(volume(scores.over), volume(value.axes - weight.axes - context.over))
    require(deepest <= LARGEST_HEAD, f"a head of {deepest} is deeper than {LARGEST_HEAD}")
    require(scores.dtype == context.dtype == F32, f"the tensor cores do not add {context.dtype.name}")
    return Attention(scores, logit, softmax, weight, chosen, query, key, value, context)


def _as_one(scores: Kernel, softmax: Kernel, context: Kernel) -> Kernel:
    kernel = inlined(inlined(scores, softmax), context).simplified()
    read_attention(kernel)
    return kernel


def fuse_attention(kernels: KernelGraph, outputs: set[Buffer]) -> None:
    for context in [vertex for vertex in kernels.alive if vertex.kernel.kind is Kind.PRODUCT]:
        chains = [
            (softmax, scores)
            for softmax in producers_of_kind(kernels, context, Kind.REDUCTION)
            for scores in producers_of_kind(kernels, softmax, Kind.PRODUCT)
        ]
        for softmax, scores in chains:
            try:
                require_private(kernels, softmax, context, outputs)
                require_private(kernels, scores, softmax, outputs)
                parts = scores.kernel, softmax.kernel, context.kernel
                kernel = kernels.repeats.apply(_as_one, parts, merge_origins(*(x.origins for x in parts)))
            except Refused as refused:
                if len(softmax.kernel.like.rounds) > 1 and exponentiates(softmax.kernel):
                    kernels.reasons[softmax, context] = f"it cannot run as attention: {refused}"
            else:
                kernels.merge(kernel, context, softmax, scores)
                break


def exponentiates(kernel: Kernel) -> bool:
    """Tells a softmax from a norm, which nobody expects to become attention."""
    return any(scalar.op == Elementwise(Fn.EXP) for scalar in kernel.like.every(Apply))
