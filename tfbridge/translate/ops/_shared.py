"""Checks of operands that many translators make."""

from collections.abc import Iterable

from tfbridge.ir import Array, Axes, Shape, Value
from tfbridge.translate.mismatch import Mismatch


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
    return int(array)


def host_ints(name: str, array: Array, scalar_too: bool = False) -> Shape:
    """The values of a host input that must be a vector."""
    require_rank(name, array, *((0, 1) if scalar_too else (1,)))
    return tuple(map(int, array.reshape(-1)))


def host_sizes(name: str, array: Array, scalar_too: bool = False) -> Shape:
    """The values of a host input that must be a vector with nothing negative in it."""
    sizes = host_ints(name, array, scalar_too)
    for axis, size in enumerate(sizes):
        if size < 0:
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
