"""Transpose and ConjugateTranspose."""

from tfbridge.ir import Array, Axes, Builder, Fn, Value
from tfbridge.ir.types import COMPLEX, format_shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.ops._shared import host_ints
from tfbridge.translate.registry import translates


def _permutation(perm: Array, rank: int) -> Axes:
    given = host_ints("the permutation", perm)
    subject = f"the permutation {format_shape(given)}"
    if len(given) != rank:
        raise Mismatch(
            f"{subject} must have one entry for each dimension of x, but has {len(given)} for rank {rank}"
        )
    for axis in given:
        if not -rank <= axis < rank:
            raise Mismatch(
                f"{subject} names dimension {axis}, which is out of range for rank {rank}",
                hint=f"Each entry must be from {-rank} to {rank - 1}.",
            )
    axes = tuple(axis % rank for axis in given)
    if missing := set(range(rank)) - set(axes):
        repeated = max(axes, key=axes.count)
        raise Mismatch(
            f"{subject} must name each dimension once, but repeats dimension {repeated} "
            f"and leaves out dimension {min(missing)}"
        )
    return axes


@translates("Transpose", host_inputs=("perm",))
def transpose(b: Builder, x: Value, perm: Array) -> Value:
    return b.transpose(x, _permutation(perm, x.rank))


@translates("ConjugateTranspose", host_inputs=("perm",))
def conjugate_transpose(b: Builder, x: Value, perm: Array) -> Value:
    moved = transpose(b, x, perm)
    return b.apply(Fn.CONJ, moved) if x.dtype in COMPLEX else moved
