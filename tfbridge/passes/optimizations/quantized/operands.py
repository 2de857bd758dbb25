"""Reads a product's operand as (codes - zero) * scale, however the views and casts in between are spelled."""

from dataclasses import dataclass, replace

from tfbridge.ir import Builder, Cast, DType, Elementwise, Fn, Level, Node, Op, Reshape, Shape, Value
from tfbridge.ir.types import E4M3, F16, FLOATS, I8, I32, U8
from tfbridge.passes.analysis.rearrangement import Rearrangement
from tfbridge.passes.simplify.view_chains import CHAIN_OPS, emit_chain

BYTES = frozenset({I8, U8})
MOST_STEPS = 32
"""Between the codes and the product."""


@dataclass(frozen=True)
class Viewed:
    """A value behind reshapes, transposes and broadcasts."""

    source: Value
    views: tuple[Op, ...] = ()

    @classmethod
    def of(cls, value: Value) -> "Viewed":
        views: list[Op] = []
        while isinstance(value.op, CHAIN_OPS):
            views.append(value.op)
            value = value.inputs[0]
        return cls(value, tuple(reversed(views)))

    def then(self, *views: Op) -> "Viewed":
        return Viewed(self.source, self.views + views)

    def whole(self, b: Builder) -> Value:
        return emit_chain(b, self.source, self.views)

    def narrow(self, b: Builder, shape: Shape) -> Value | None:
        """Seen as `shape`, with size 1 on the axes along which it is a broadcast."""
        if self.source.size == 1:
            return b.reshape(self.source, [1] * len(shape))
        view = Rearrangement.of(self.source.shape, (*self.views, Reshape(shape)))
        view = view and view.without_repeats(shape)
        return emit_chain(b, self.source, view.shortest_chain()) if view else None


@dataclass(frozen=True)
class Quantized:
    codes: Viewed
    """Bytes, float8 numbers, or a Level."""
    zero: Viewed | None = None
    """It is of use only if it holds integers from -128 to 255."""
    scale: Viewed | None = None
    divides: bool = False
    """Whether the scale is a divisor."""
    through_float16: bool = False

    @property
    def dtype(self) -> DType:
        return self.codes.source.dtype

    def then(self, *views: Op) -> "Quantized":
        zero, scale = (each and each.then(*views) for each in (self.zero, self.scale))
        return replace(self, codes=self.codes.then(*views), zero=zero, scale=scale)


def read_quantized(value: Value, steps: int = MOST_STEPS) -> Quantized | None:
    def read(x: Value) -> Quantized | None:
        return read_quantized(x, steps - 1) if steps else None

    match value:
        case Node(Level()):
            return Quantized(Viewed(value))
        case Node(Cast(dtype), [x]) if x.dtype in BYTES | {E4M3} and dtype in FLOATS:
            return Quantized(Viewed(x), through_float16=dtype == F16)
        case Node(Cast(dtype), [x]) if x.dtype in BYTES and dtype == I32:
            return Quantized(Viewed(x))
        case Node(Cast(dtype), [x]) if x.dtype in FLOATS | {I32} and dtype in FLOATS:
            found = read(x)
            return found and replace(found, through_float16=found.through_float16 or dtype == F16)
        case Node(view, [x]) if isinstance(view, CHAIN_OPS):
            found = read(x)
            return found and found.then(view)
        case Node(Elementwise(Fn.SUB), [x, y]):
            if (found := read(x)) and not (found.zero or found.scale) and found.dtype in BYTES:
                return replace(found, zero=_zero(y))
        case Node(Elementwise(Fn.MUL | Fn.DIV as fn), [x, y]) if value.dtype in FLOATS:
            orders = [(x, y), (y, x)] if fn is Fn.MUL else [(x, y)]
            for codes, scale in orders:
                if not _is_scaled(codes) and (found := read(codes)) and not found.scale:
                    return replace(found, scale=Viewed.of(scale), divides=fn is Fn.DIV)
    return None


def _is_scaled(value: Value) -> bool:
    """Spares a search through trees of multiplications, which could only find a second scale."""
    while isinstance(value.op, (*CHAIN_OPS, Cast)) and value.inputs[0].dtype in FLOATS:
        value = value.inputs[0]
    return value.op in (Elementwise(Fn.MUL), Elementwise(Fn.DIV))


def _zero(value: Value) -> Viewed:
    """The bytes themselves, if it is cast from some."""
    found = Viewed.of(value)
    inner = Viewed.of(found.source.inputs[0]) if isinstance(found.source.op, Cast) else found
    return inner.then(*found.views) if inner is not found and inner.source.dtype in BYTES else found
