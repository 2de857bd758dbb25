"""MatMul and the three versions of BatchMatMul."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from tfbridge.ir import Builder, DType, Shape, Value, broadcast_shapes
from tfbridge.ir.types import BF16, COMPLEX, F16, FLOATS, I8, I16, I32, I64, U8
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.registry import translates
from tfbridge.translate.unknown import count_unknown

PRODUCT_DTYPES = FLOATS | COMPLEX | {I16, I32, I64}


@dataclass(frozen=True)
class _Side:
    """One operand, with the names that its op gives to it and to its flag."""

    name: str
    value: Value
    flag_name: str
    flag: bool
    is_left: bool

    @property
    def contracted_axis(self) -> int:
        return self.value.rank - (1 if self.is_left != self.flag else 2)

    @property
    def contracted_size(self) -> int:
        return self.value.shape[self.contracted_axis]

    @property
    def batch(self) -> Shape:
        return self.value.shape[:-2]

    @property
    def setting(self) -> str:
        return f"{self.flag_name}={self.flag}"

    def flipped(self) -> "_Side":
        return replace(self, flag=not self.flag)


def _mismatch(rule: str, x: _Side, y: _Side, *remarks: str, hint: str | None = None) -> Mismatch:
    """An error that shows both flags, each followed by a remark on its operand if there are any."""
    width = max(len(x.setting), len(y.setting))
    notes = {side.name: side.setting for side in (x, y)}
    notes |= {side.name: f"{side.setting:{width}} -> {remark}" for side, remark in zip((x, y), remarks)}
    return Mismatch(rule, notes, hint)


def _check_ranks(x: _Side, y: _Side, batched: bool) -> None:
    for side in x, y:
        rank = side.value.rank
        if rank < 2 or (rank > 2 and not batched):
            hints = {1: "For a vector, use tf.linalg.matvec or add a dimension of size 1.", 0: None}
            hint = hints.get(rank, "For batches of matrices, use tf.matmul or BatchMatMulV2.")
            rule = f"{side.name} must have {'at least ' * batched}rank 2, but has rank {rank}"
            raise _mismatch(rule, x, y, hint=hint)


def _batch_conflict(x: _Side, y: _Side, broadcasts: bool) -> tuple[int, int] | None:
    """The first pair of batch axes whose sizes do not go together."""
    for back in range(min(len(x.batch), len(y.batch)), 0, -1):
        left, right = x.batch[-back], y.batch[-back]
        if left != right and not (broadcasts and 1 in (left, right)):
            return len(x.batch) - back, len(y.batch) - back
    return None


def _check_batches(x: _Side, y: _Side, broadcasts: bool) -> None:
    hint = (
        None if _batch_conflict(x, y, True) else "BatchMatMulV2 and tf.matmul would broadcast these batches."
    )
    if not broadcasts and x.value.rank != y.value.rank:
        ranks = f"rank {x.value.rank} vs rank {y.value.rank}"
        raise _mismatch(f"the ranks must be equal, as this op does not broadcast: {ranks}", x, y, hint=hint)
    if axes := _batch_conflict(x, y, broadcasts):
        sizes = x.batch[axes[0]], y.batch[axes[1]]
        rule = (
            "the batch dimensions cannot broadcast, as they differ and neither is 1"
            if broadcasts
            else "the batch dimensions must be equal, as this op does not broadcast"
        )
        remarks = (f"batch dimension {axis} is {size}" for axis, size in zip(axes, sizes))
        raise _mismatch(f"{rule}: {sizes[0]} vs {sizes[1]}", x, y, *remarks, hint=hint)


def _surely_fit(x: _Side, y: _Side) -> bool:
    return x.contracted_size == y.contracted_size and not count_unknown(x.contracted_size, y.contracted_size)


def _contraction_hint(x: _Side, y: _Side) -> str | None:
    changes = {
        y.flipped().setting: (x, y.flipped()),
        x.flipped().setting: (x.flipped(), y),
        f"{x.name} and {y.name} swapped": (replace(x, value=y.value), replace(y, value=x.value)),
        f"{x.flipped().setting} and {y.flipped().setting}": (x.flipped(), y.flipped()),
    }
    fitting = [text for text, (left, right) in changes.items() if _surely_fit(left, right)]
    if len(fitting) > 1:
        return f"With {', or with '.join(fitting)}, the shapes would fit."
    return f"With {fitting[0]} the shapes would fit." if fitting else None


def _check_contraction(x: _Side, y: _Side) -> None:
    if x.contracted_size != y.contracted_size:
        rule = f"the contracted dimensions differ: {x.contracted_size} vs {y.contracted_size}"
        remarks = (f"contracts dimension {s.contracted_axis}, which is {s.contracted_size}" for s in (x, y))
        raise _mismatch(rule, x, y, *remarks, hint=_contraction_hint(x, y))


def _labelled(b: Builder, side: _Side, batch: Shape) -> tuple[Value, list[int | str]]:
    """The operand without its broadcast axes, and the labels of the axes that are left."""
    sizes = enumerate(side.batch, start=len(batch) - len(side.batch))
    kept = [axis for axis, size in sizes if size == batch[axis]]
    matrix = ["row", "inner"] if side.is_left else ["inner", "column"]
    value = b.reshape(side.value, [*(batch[axis] for axis in kept), *side.value.shape[-2:]])
    return value, [*kept, *(reversed(matrix) if side.flag else matrix)]


def _multiply(b: Builder, x: _Side, y: _Side, conjugates: bool) -> Value:
    _check_contraction(x, y)
    batch = broadcast_shapes(x.batch, y.batch)
    out: list[int | str] = [*range(len(batch)), "row", "column"]
    conjugate = conjugates and x.flag, conjugates and y.flag
    return b.product(*_labelled(b, x, batch), *_labelled(b, y, batch), out, conjugate)


def _multiply_batches(b: Builder, x: Value, y: Value, adj_x: bool, adj_y: bool, broadcasts: bool) -> Value:
    left, right = _Side("x", x, "adj_x", adj_x, True), _Side("y", y, "adj_y", adj_y, False)
    _check_ranks(left, right, batched=True)
    _check_batches(left, right, broadcasts)
    return _multiply(b, left, right, conjugates=x.dtype in COMPLEX)


@translates("MatMul", dtypes=PRODUCT_DTYPES)
def mat_mul(builder: Builder, a: Value, b: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    left, right = (
        _Side("a", a, "transpose_a", transpose_a, True),
        _Side("b", b, "transpose_b", transpose_b, False),
    )
    _check_ranks(left, right, batched=False)
    return _multiply(builder, left, right, conjugates=False)


@translates("BatchMatMul", dtypes=PRODUCT_DTYPES)
def batch_mat_mul(b: Builder, x: Value, y: Value, *, adj_x: bool, adj_y: bool) -> Value:
    return _multiply_batches(b, x, y, adj_x, adj_y, broadcasts=False)


@translates("BatchMatMulV2", dtypes=PRODUCT_DTYPES)
def batch_mat_mul_v2(b: Builder, x: Value, y: Value, *, adj_x: bool, adj_y: bool) -> Value:
    return _multiply_batches(b, x, y, adj_x, adj_y, broadcasts=True)


def _unsupported_mix(attrs: Mapping[str, Any]) -> str | None:
    operands, result = {attrs["Ta"], attrs["Tb"]}, attrs["Tout"]
    wide = operands - {I8, U8}
    if operands == {result} or (wide, result) in ((set(), I32), ({BF16}, BF16)):
        return None
    return f"TensorFlow's CPU has no kernel for {attrs['Ta']} times {attrs['Tb']} into {result}"


@translates("BatchMatMulV3", dtypes=PRODUCT_DTYPES - {F16}, dtype_attr="Tout", refuses=_unsupported_mix)
def batch_mat_mul_v3(b: Builder, x: Value, y: Value, *, adj_x: bool, adj_y: bool, Tout: DType) -> Value:
    return _multiply_batches(b, b.cast(x, Tout), b.cast(y, Tout), adj_x, adj_y, broadcasts=True)
