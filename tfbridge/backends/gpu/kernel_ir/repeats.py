"""Kernels that repeat another on other buffers, as layers do, and work that is done once for them all."""

import dataclasses
from collections.abc import Callable, Hashable, Iterable, Mapping
from functools import cached_property
from typing import Any

from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, Kind, Store
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, Lookup, Scalar
from tfbridge.ir.index import Axis, Digit, Index


class Repeat(Kernel):
    """Its own expressions are built only when somebody looks at them. Most can ask `like` and `own`."""

    buffers: Mapping[Buffer, Buffer]
    """Its own, for each that `like` has."""

    def __new__(cls, **fields: Any) -> Any:
        """What `dataclasses.replace` makes of it repeats nothing."""
        return Kernel(**fields)

    @classmethod
    def of(cls, like: Kernel, buffers: Mapping[Buffer, Buffer], origins: tuple[str, ...]) -> "Repeat":
        repeat = object.__new__(cls)
        vars(repeat).update(_like=like, buffers=buffers, origins=origins)
        return repeat

    @classmethod
    def first(cls, kernel: Kernel, buffers: Iterable[Buffer], origins: tuple[str, ...]) -> "Repeat":
        """The one that the others will repeat."""
        repeat = cls.of(kernel, {buffer: buffer for buffer in buffers}, origins)
        vars(repeat)["_built"] = kernel
        return repeat

    def __str__(self) -> str:
        return str(self.like)

    @property
    def like(self) -> Kernel:
        return vars(self)["_like"]

    def own(self, buffers: Iterable[Buffer]) -> list[Buffer]:
        return [self.buffers[buffer] for buffer in buffers]

    @cached_property
    def _built(self) -> Kernel:
        return _Copier(self.buffers).kernel(self.like)

    rows = property(lambda self: self._built.rows)
    reduced = property(lambda self: self._built.reduced)
    stores = property(lambda self: self._built.stores)

    @cached_property
    def scalars(self) -> tuple[Scalar, ...]:
        return self._built.scalars

    @cached_property
    def reads(self) -> list[Buffer]:
        return self.own(self.like.reads)

    @cached_property
    def writes(self) -> list[Buffer]:
        return self.own(self.like.writes)

    @cached_property
    def patched(self) -> list[Buffer]:
        return self.own(self.like.patched)

    @cached_property
    def kind(self) -> Kind:
        return self.like.kind

    @cached_property
    def bytes_moved(self) -> int:
        return self.like.bytes_moved

    @property
    def operations(self) -> int:
        return self.like.operations


class Repeats:
    """Remembers what a function has made of some kernels, for when it meets their repeats."""

    def __init__(self) -> None:
        self._made: dict[Hashable, tuple[Kernel | Exception, list[Buffer]]] = {}

    def apply(
        self,
        function: Callable[..., Kernel],
        kernels: tuple[Kernel, ...],
        origins: tuple[str, ...],
        *given: Hashable,
    ) -> Kernel:
        """`function(*kernels, *given)`: a kernel of no new buffer, which gets these origins.

        It may also raise. Either way it must go by nothing that tells a repeat from the first.
        """
        repeats = [kernel for kernel in kernels if isinstance(kernel, Repeat)]
        if len(repeats) < len(kernels):
            return function(*kernels, *given)
        numbers: dict[Buffer, int] = {}
        sharing = [numbers.setdefault(x, len(numbers)) for each in repeats for x in each.buffers.values()]
        key = function, *[each.like for each in repeats], tuple(sharing), given
        if key not in self._made:
            try:
                made = function(*kernels, *given)
            except Exception as error:
                self._made[key] = type(error)(*error.args), []
                raise
            self._made[key] = made, list(numbers)
            return Repeat.first(made, numbers, origins)
        known, firsts = self._made[key]
        if isinstance(known, Exception):
            raise type(known)(*known.args)
        return Repeat.of(known, dict(zip(firsts, numbers)), origins)


class _Copier:
    """Copies a kernel exactly, onto other buffers and new axes: no two kernels may share one."""

    def __init__(self, buffers: Mapping[Buffer, Buffer]) -> None:
        self._copies: dict[Any, Any] = dict(buffers.items())

    def kernel(self, old: Kernel) -> Kernel:
        for axis in sorted(old.axes, key=lambda axis: axis.serial):
            self._copies[axis] = Axis(axis.extent)
        for scalar in old.scalars:
            new = self._copies[scalar] = self._by_fields(scalar)
            new.axes  # noqa: B018  Cached bottom-up here, so that no later read recurses.
        return Kernel(self._copy(old.rows), self._copy(old.reduced), self._copy(old.stores))

    def _by_fields(self, item: Any) -> Any:
        return type(item)(*[self._copy(getattr(item, field.name)) for field in dataclasses.fields(item)])

    def _copy(self, item: Any) -> Any:
        if isinstance(item, Scalar | Buffer | Axis):
            return self._copies[item]
        if isinstance(item, Index):
            if item not in self._copies:
                terms = {self._copy(atom): weight for atom, weight in item.terms.items()}
                self._copies[item] = Index(terms, item.constant)
            return self._copies[item]
        if isinstance(item, tuple | frozenset):
            return getattr(item, "_make", type(item))([self._copy(each) for each in item])
        return self._by_fields(item) if isinstance(item, Digit | Lookup | Store) else item
