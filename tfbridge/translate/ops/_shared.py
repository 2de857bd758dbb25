"""Checks and small steps that many translators share."""

from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

from tfbridge.ir import Array, Axes, Builder, DType, Shape, Value
from tfbridge.ir.types import I32, I64, format_shape
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.sizes import at_most, bound


def normalize_axis(axis: int | Array, rank: int, name: str = "axis") -> int:
    """An axis counted from the front. A negative one counts from the back."""
    number = int(axis)
    if not -rank <= number < rank:
        allowed = f"it must be from {-rank} to {rank - 1}" if rank else "a scalar has no dimensions"
        raise Mismatch(f"{name} {number} is out of range for rank {rank}: {allowed}")
    return number % rank


def normalize_axes(axes: Iterable[int], rank: int, name: str = "axis") -> Axes:
    """Distinct axes counted from the front, in the order given."""
    result = tuple(normalize_axis(axis, rank, name) for axis in axes)
    for axis in result:
        if result.count(axis) > 1:
            raise Mismatch(f"{name} names dimension {axis} more than once")
    return result


def require_rank(name: str, x: Value | Array, *ranks: int) -> None:
    if len(x.shape) not in ranks:
        raise Mismatch(f"{name} must have rank {' or '.join(map(str, ranks))}, but has rank {len(x.shape)}")


def require_min_rank(name: str, x: Value | Array, rank: int) -> None:
    if len(x.shape) < rank:
        raise Mismatch(f"{name} must have at least rank {rank}, but has rank {len(x.shape)}")


def host_int(name: str, array: Array) -> int:
    """The value of a host input that must be a scalar."""
    require_rank(name, array, 0)
    return array.item()


def host_ints(name: str, array: Array, scalar_too: bool = False) -> Shape:
    """The values of a host input that must be a vector."""
    require_rank(name, array, *((0, 1) if scalar_too else (1,)))
    return tuple(array.reshape(-1).tolist())


def host_sizes(name: str, array: Array, scalar_too: bool = False) -> Shape:
    """The values of a host input that must be a vector with nothing negative in it."""
    sizes = host_ints(name, array, scalar_too)
    for axis, size in enumerate(sizes):
        if not at_most(0, size):
            raise Mismatch(f"{name} cannot be negative, but is {size} for dimension {axis}")
    return sizes


def require_one_per_axis(name: str, count: int, x: Value) -> None:
    if count != x.rank:
        raise Mismatch(f"{name} must have one entry for each dimension, but has {count} for rank {x.rank}")


def require_same_shape(name: str, shape: Shape, other_name: str, other: Shape) -> None:
    rule = f"{name} and {other_name} must have the same shape"
    if len(shape) != len(other):
        raise Mismatch(f"{rule}, but have rank {len(shape)} and rank {len(other)}")
    for axis, (size, other_size) in enumerate(zip(shape, other)):
        if size != other_size:
            raise Mismatch(f"{rule}, but dimension {axis} differs: {size} vs {other_size}")


def replaced(shape: Shape, axis: int, *sizes: int) -> Shape:
    """The shape with `sizes`, which may be none or several, in place of one axis."""
    return shape[:axis] + sizes + shape[axis + 1 :]


def require_prefix(name: str, shape: Shape, prefix_name: str, prefix: Shape) -> None:
    rule = f"the shape of {name} must start with that of {prefix_name}"
    if len(shape) < len(prefix):
        raise Mismatch(f"{rule}, but they have rank {len(shape)} and rank {len(prefix)}")
    for axis, (size, wanted) in enumerate(zip(shape, prefix)):
        if size != wanted:
            raise Mismatch(f"{rule}, but dimension {axis} differs: {size} vs {wanted}")


def require_single(name: str, x: Value | Array) -> None:
    """For the older ops that take a vector of one element where they ask for a scalar."""
    if x.shape not in ((), (1,)):
        raise Mismatch(f"{name} must be a scalar, but has the shape {format_shape(x.shape)}")


def host_single(name: str, array: Array) -> int:
    require_single(name, array)
    return array.item()


def host_margins(name: str, array: Array, count: int) -> tuple[Shape, Shape]:
    """The amounts before and after each of `count` axes, from a host input with a row for each."""
    if array.shape != (count, 2):
        raise Mismatch(f"{name} must have the shape [{count},2], but has {format_shape(array.shape)}")
    for row, pair in enumerate(array.tolist()):
        if not all(at_most(0, amount) for amount in pair):
            raise Mismatch(f"{name} cannot be negative, but row {row} is {format_shape(pair)}")
    return tuple(array[:, 0].tolist()), tuple(array[:, 1].tolist())


def index_dtype(size: int) -> DType:
    """The narrowest type of index that can count to `size`."""
    return I32 if bound(size) < 2**31 else I64


def reverse(b: Builder, x: Value, axes: Collection[int]) -> Value:
    for axis in axes:
        x = b.part(x, axis, x.shape[axis] - 1, x.shape[axis], -1)
    return x


def without_kernel(**dtype_names: str) -> Callable[[Mapping[str, Any]], str | None]:
    """A `refuses` for the dtypes, named with spaces between, that an attribute allows but no kernel takes."""

    def refuses(attrs: Mapping[str, Any]) -> str | None:
        for name, refused in dtype_names.items():
            if attrs[name].name in refused.split():
                return f"TensorFlow's CPU has no kernel for {name}={attrs[name].name}"
        return None

    return refuses
