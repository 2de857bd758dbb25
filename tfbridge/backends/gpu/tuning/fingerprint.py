"""A name for what a kernel computes, the same for every layer and process that has that kernel."""

import dataclasses
import hashlib
from collections.abc import Container
from typing import NamedTuple

from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Store
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Lookup, Scalar
from tfbridge.ir.index import Axis, Digit, Index


class Fingerprint(NamedTuple):
    name: str
    """Equal for kernels that run equally fast."""
    details: tuple[int, ...]
    """What else decides the launches: the constants of its indices, and its buffers' sizes."""
    buffers: tuple[Buffer, ...]


def fingerprint(kernel: Kernel, stable: Container[Buffer]) -> Fingerprint:
    """`stable` are the buffers that keep their contents between calls, and so are free to rearrange."""
    numbers: dict[object, int] = {item: i for i, item in enumerate([*kernel.axes, *kernel.scalars])}

    constants: list[int] = []

    def fields(item: Scalar | Store | Digit | Lookup) -> str:
        values = (getattr(item, field.name) for field in dataclasses.fields(item))
        return type(item).__name__ + describe(tuple(values))

    def describe(item: object) -> str:
        match item:
            case Scalar() | Axis():
                return f"#{numbers[item]}"
            case Buffer():
                return f"{numbers.setdefault(item, len(numbers))}:{item.type.dtype}:{item in stable}"
            case Index():
                constants.append(item.constant)
                terms = [f"{describe(atom)}*{weight}" for atom, weight in item.terms.items()]
                return f"{terms}+{item.constant % ALIGNMENT}"
            case Digit() | Lookup():
                return fields(item)
            case frozenset():
                return str(sorted(map(describe, item)))
            case tuple():
                return f"({','.join(map(describe, item))})"
        return repr(item)

    extents = [[axis.extent for axis in axes] for axes in (kernel.rows, kernel.reduced)]
    parts: list[Scalar | Store] = [*kernel.scalars, *kernel.stores]
    digest = hashlib.sha256("\n".join([str(extents), *map(fields, parts)]).encode()).hexdigest()
    buffers = tuple(item for item in numbers if isinstance(item, Buffer))
    return Fingerprint(f"{kernel} {digest}", (*constants, *(buffer.type.size for buffer in buffers)), buffers)


class Fingerprints:
    """Those of one schedule. A repeat takes that of the first, if the same of its buffers are stable."""

    def __init__(self, stable: Container[Buffer]) -> None:
        self._stable = stable
        self._own: dict[Kernel, Fingerprint] = {}
        self._alike: dict[tuple[Kernel, frozenset[Buffer]], Fingerprint] = {}

    def __call__(self, kernel: Kernel) -> Fingerprint:
        if kernel not in self._own:
            like = kernel.like
            theirs = [*like.reads, *like.writes]
            stable = frozenset(x for x, own in zip(theirs, kernel.own(theirs)) if own in self._stable)
            if (like, stable) not in self._alike:
                self._alike[like, stable] = fingerprint(like, stable)
            found = self._alike[like, stable]
            self._own[kernel] = found._replace(buffers=tuple(kernel.own(found.buffers)))
        return self._own[kernel]
