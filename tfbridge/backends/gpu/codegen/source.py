"""The text of one kernel as it is being written, with the arguments that it has asked for."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tfbridge.backends.gpu.codegen.eight_bits import any_pointer_type
from tfbridge.backends.gpu.kernel_ir.calls import ALIGNMENT, Generated, Launch, Pointer
from tfbridge.backends.gpu.kernel_ir.code import Argument, Code
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer, axes_of
from tfbridge.ir.index import Axis, Index

INDEX_LIMIT = 2**31 - 2**20
"""Below this, 32-bit indices have room for the masked-off end of a tile."""
PREFETCHED_BYTES, MOST_PREFETCHING_BLOCKS = 8192, 512
"""More would hold up the loads of the kernel that is still running."""
_AWAIT = "    await_previous()"


@dataclass
class Numbers:
    """Which extents, strides and integers a kernel has as literals. The others are arguments."""

    fixed: frozenset[int] | None = None
    """None fixes them all."""
    seen: set[int] = field(default_factory=set)


@dataclass(frozen=True, eq=False)
class Dim:
    """An axis, cut into tiles of `block` elements."""

    axis: Axis
    block: int

    @property
    def tiles(self) -> int:
        return -(-self.axis.extent // self.block)


class _Variable(NamedTuple):
    value: int
    aligned: bool
    owner: object = None
    """Keeps it apart from an equal number that another size would not make equal."""


class Source:
    def __init__(self, kernel: Kernel, numbers: Numbers) -> None:
        reach = [max(-index.low, index.high) for index in kernel.indices] + [
            axis.extent for axis in kernel.axes
        ]
        self.wide = max(reach, default=0) >= INDEX_LIMIT
        self.index_type = "tl.int64" if self.wide else "tl.int32"
        self.coordinates: dict[Axis, str] = {}
        """A vector for each open dim, or a scalar where its block is 1."""
        self.starts: dict[Axis, str] = {}
        """Where the tile of each open dim begins."""
        self.memo: dict[object, str] = {}
        """Names that hold in the current scope."""
        self._numbers = numbers
        self._lines: list[str] = []
        self._early_lines: list[str] = []
        self._depth = 1
        self._pointers: dict[Pointer, str] = {}
        self._variables: dict[_Variable, str] = {}
        self._elastic: set[Axis] = set()
        """The grid's axes whose extent changes. Any extent gives them the same text, to compile once."""
        terms = (term for access in kernel.accesses for term in access.offset.terms.items())
        self._contiguous = axes_of(Index.of(atom) for atom, weight in terms if abs(weight) == 1)

    def line(self, text: str) -> None:
        self._lines.append("    " * self._depth + text)

    def prefetch(self, buffer: Buffer) -> None:
        """The first blocks ask for the buffer's start while the kernel before this one still runs."""
        if blocks := min(buffer.type.nbytes // PREFETCHED_BYTES, MOST_PREFETCHING_BLOCKS):
            step = PREFETCHED_BYTES // buffer.type.dtype.itemsize
            start = f"{self.pointer(Pointer(buffer))} + tl.program_id(0) * {step}"
            self._early_lines += [
                f"    if tl.program_id(0) < {self.number(blocks)}:",
                f"        prefetch({start}, {PREFETCHED_BYTES})",
            ]

    def go_on_if(self, condition: str) -> None:
        """All that follows runs only under the condition."""
        self.line(f"if {condition}:")
        self._depth += 1

    def variable(self, text: str) -> str:
        """A new name, which may be assigned again."""
        name = f"v{len(self._lines)}"
        self.line(f"{name} = {text}")
        return name

    def let(self, text: str) -> str:
        """A name for an expression, written once in a scope."""
        if text.isidentifier():
            return text
        if text not in self.memo:
            self.memo[text] = self.variable(text)
        return self.memo[text]

    def picked(self, stacked: str, number: int, count: int) -> str:
        """One of `count` tensors that lie along last axes of two. The last is the number's lowest bit."""
        for bit in range((count - 1).bit_length()):
            stacked = self.let(f"{self.let(f'tl.split({stacked})')}[{number >> bit & 1}]")
        return stacked

    def number(self, value: int) -> str:
        return str(value) if self._is_literal(value) else self.argument(value)

    def operand(self, value: int) -> str:
        """An integer of the graph's own arithmetic, such as a bound. No address gains by its alignment."""
        return str(value) if self._is_literal(value) else self._named(_Variable(value, False, "operand"))

    def _is_literal(self, value: int) -> bool:
        self._numbers.seen.add(value)
        return self._numbers.fixed is None or value in self._numbers.fixed or abs(value) <= 1

    def is_ragged(self, dim: Dim) -> bool:
        """Whether its last tile needs a mask."""
        return dim.axis.extent % dim.block != 0 or dim.axis in self._elastic

    def extent(self, axis: Axis) -> str:
        if axis not in self._elastic:
            return self.number(axis.extent)
        # Only along a contiguous axis does an aligned end allow wider accesses.
        return self._named(
            _Variable(axis.extent, axis in self._contiguous and axis.extent % ALIGNMENT == 0, axis)
        )

    def pointer(self, pointer: Pointer) -> str:
        return self._pointers.setdefault(pointer, f"p{len(self._pointers)}")

    def open_grid(self, dims: Sequence[Dim]) -> int:
        """Give each block one tile of `dims`, and return the number of blocks."""
        self.open_at(dims, self._enter_grid(dims))
        return _tile_count(dims)

    @contextlib.contextmanager
    def share_tiles(self, dims: Sequence[Dim], blocks: int) -> Iterator[None]:
        """Run the body for each tile of `dims` that falls to this one of so many blocks."""
        block, count = self._enter_grid(dims), self._named(_Variable(_tile_count(dims), False, self))
        with self.repeat(self.let(f"({count} - {block} + {blocks - 1}) // {blocks}")) as turn:
            self.open_at(dims, self.let(f"{block} + {turn} * {blocks}"))
            yield

    def _enter_grid(self, dims: Sequence[Dim]) -> str:
        self._numbers.seen.update(dim.axis.extent for dim in dims)
        if (fixed := self._numbers.fixed) is not None:
            self._elastic = {dim.axis for dim in dims if dim.axis.extent not in fixed and dim.axis.extent > 1}
        return self.block_number

    @property
    def block_number(self) -> str:
        return self.let("tl.program_id(0).to(tl.int64)" if self.wide else "tl.program_id(0)")

    def open_whole(self, dims: Sequence[Dim]) -> None:
        """Open dims that are a single tile each."""
        self.open_at(dims, "0")

    @contextlib.contextmanager
    def loop(self, dims: Sequence[Dim], rolled: bool = False) -> Iterator[None]:
        """Run the body for each tile of `dims`. With `rolled`, the compiler cannot unroll a long loop."""
        if _tile_count(dims) == 1:
            self.open_whole(dims)
            yield
            return
        count = _tile_count(dims)
        with self.repeat(self.argument(count) if rolled and count > 4 else self.number(count)) as step:
            self.open_at(dims, step)
            yield

    @contextlib.contextmanager
    def repeat(self, count: str) -> Iterator[str]:
        """A loop, and its counter."""
        outer, step = dict(self.memo), f"step{len(self._lines)}"
        self.line(f"for {step} in range({count}):")
        self._depth += 1
        yield self.let(f"tl.cast({step}, {self.index_type})")
        self._depth -= 1
        self.memo = outer

    def finish(
        self, blocks: int, warps: int, stages: int = 1, contract: bool = False, resident_blocks: int = 1
    ) -> Launch:
        number_type = "i64" if self.wide else "i32"
        arguments = (
            *(
                Argument(name, any_pointer_type(p.buffer.type.dtype), p.aligned)
                for p, name in self._pointers.items()
            ),
            *(Argument(name, number_type, variable.aligned) for variable, name in self._variables.items()),
        )
        text = kernel_text(arguments, self._lines, self._early_lines)
        code = Code(text, arguments, warps, stages, contract, resident_blocks)
        numbers = tuple(variable.value for variable in self._variables)
        return Launch(Generated(code, blocks, numbers), tuple(self._pointers))

    def argument(self, value: int) -> str:
        """A number that the compiler does not know."""
        return self._named(_Variable(value, value % ALIGNMENT == 0))

    def _named(self, variable: _Variable) -> str:
        return self._variables.setdefault(variable, f"n{len(self._variables)}")

    def _tiles(self, dim: Dim) -> str:
        return (
            self._named(_Variable(dim.tiles, False, dim))
            if dim.axis in self._elastic
            else self.number(dim.tiles)
        )

    def open_at(self, dims: Sequence[Dim], counter: str) -> None:
        """The last dim's tile changes fastest with the counter."""
        remaining = [dim for dim in dims if dim.tiles > 1]
        for dim in reversed(dims):
            terms = []
            if dim.tiles > 1:
                tile = counter
                if dim is not remaining[0]:
                    tile = self.let(f"{counter} % {self._tiles(dim)}")
                    counter = self.let(f"{counter} // {self._tiles(dim)}")
                terms.append(tile if dim.block == 1 else f"{tile} * {dim.block}")
            self.starts[dim.axis] = "".join(terms) or "0"
            if dim.block > 1:
                terms.append(f"tl.arange(0, {dim.block})" + ".to(tl.int64)" * self.wide)
            self.coordinates[dim.axis] = self.let(" + ".join(terms) or f"tl.full([], 0, {self.index_type})")


def kernel_text(arguments: Sequence[Argument], lines: Sequence[str], early_lines: Sequence[str] = ()) -> str:
    head = f"def kernel({', '.join(a.name for a in arguments)}):"
    return "\n".join([head, *early_lines, _AWAIT, *lines, ""])


def fixed_launch(
    lines: Sequence[str],
    pointers: Mapping[str, Pointer],
    numbers: Mapping[str, int],
    number_type: str,
    *,
    blocks: int,
    warps: int,
    contract: bool = False,
) -> Launch:
    """Of lines that come from no kernel's expressions, and name their own pointers and numbers."""
    arguments = (
        *(Argument(name, any_pointer_type(p.buffer.type.dtype), False) for name, p in pointers.items()),
        *(Argument(name, number_type, False) for name in numbers),
    )
    code = Code(
        kernel_text(arguments, [f"    {line}" for line in lines]), arguments, warps, contract=contract
    )
    return Launch(Generated(code, blocks, tuple(numbers.values())), tuple(pointers.values()))


def awaiting_lines(text: str) -> list[str]:
    """The lines of a kernel's text that wait for the kernel before it. The early ones are only hints."""
    lines = text.splitlines()
    return lines[lines.index(_AWAIT) + 1 :]


def _tile_count(dims: Sequence[Dim]) -> int:
    count = 1
    for dim in dims:
        count *= dim.tiles
    return count
