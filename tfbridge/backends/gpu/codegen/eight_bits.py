"""The Triton spelling of float8, of packed fields, and of conversions to eight bits."""

from collections.abc import Callable

from tfbridge.backends.gpu.codegen.functions import convert, pointer_type, spell_literal, type_name
from tfbridge.backends.gpu.kernel_ir.code import BYTES_POINTER, E4M3_POINTER
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel, volume
from tfbridge.backends.gpu.kernel_ir.narrow import Field
from tfbridge.backends.gpu.kernel_ir.scalars import Apply, Contraction, Literal, Scalar, arguments_of, literal
from tfbridge.ir import Cast, DType, Fn
from tfbridge.ir.types import E4M3, E5M2, F16, F32, FLOAT8S, I8, U8

_NAMES = {E4M3: "e4m3", E5M2: "e5m2"}
LARGEST_E4M3 = 448
DEEPEST_COARSE_SUM = 1024
_ROUNDER = 1.5 * 2**23
"""Adding it rounds a small float32 to an integer, and leaves that in the low bits."""


def any_pointer_type(dtype: DType) -> str:
    return {E4M3: E4M3_POINTER, E5M2: BYTES_POINTER}.get(dtype) or pointer_type(dtype)


def spell_eight_bits(scalar: Scalar, name_of: Callable[[Scalar], str]) -> str | None:
    """None for what is spelled as in any other dtype."""
    match scalar:
        case Literal(dtype) if dtype in FLOAT8S:
            return f"eights.to_{_NAMES[dtype]}({spell_literal(literal(float(scalar.value), F32))})"
        case Apply(dtype, Cast(), [x]) if dtype == E4M3 and (unclipped := _before_clipping(x)):
            return f"eights.clipped_e4m3({name_of(unclipped)})"
        case Apply(dtype, Cast(), [x]) if {dtype, x.dtype} & FLOAT8S:
            text, source = (
                (_widened(name_of(x), x.dtype), F16) if x.dtype in FLOAT8S else (name_of(x), x.dtype)
            )
            if dtype in FLOAT8S:
                return f"eights.to_{_NAMES[dtype]}({convert(text, source, F32)})"
            return convert(text, source, dtype)
        case Apply(_, Field(bits), [word, number, zero]):
            return _field(name_of(word), name_of(number), name_of(zero), bits)
        case Apply(dtype, Cast(), [x]) if dtype in (I8, U8) and x.dtype == F32:
            # The chip's own rounding and conversion each take as long as eight additions.
            for clipped in arguments_of(x, Fn.RINT):
                if arguments_of(clipped, Fn.MIN) or arguments_of(clipped, Fn.MAX):
                    rounded = f"({name_of(clipped)} + {_ROUNDER}).to(tl.int32, bitcast=True)"
                    return f"{rounded}.to({type_name(dtype)})"
    return None


def _before_clipping(x: Scalar) -> Scalar | None:
    """What is clipped to just the range of e4m3, as the chip's conversion does by itself."""
    for fn, end in (Fn.MAX, -LARGEST_E4M3), (Fn.MIN, LARGEST_E4M3):
        match arguments_of(x, fn):
            case [x, Literal() as limit] if limit.value == end and x.dtype in (F16, F32):
                continue
        return None
    return x


def _field(word: str, number: str, zero: str, bits: int) -> str:
    """The field stays where it is in its half of the word, as the digits of a float whose exponent makes its
    lowest bit worth one. That takes two quick instructions, where a conversion alone would take eight."""
    half, place = f"({word} >> ({number} * {bits} & 16))", f"({number} * {bits} & 15)"
    exponent = f"({127 + 23} - {place} << 23)"
    digits = f"eights.masked_into({half}, {2**bits - 1} << {place}, {exponent})"
    return f"({digits}.to(tl.float32, bitcast=True) - ({exponent}.to(tl.float32, bitcast=True) + {zero}))"


def _widened(x: str, dtype: DType) -> str:
    return f"eights.from_{_NAMES[dtype]}({x})"


def eight_bit_dot(x: str, y: str, total: str, kernel: Kernel, tf32: bool) -> str:
    """The chip sums float8 about as exactly as TF32 multiplies, so the same switch allows it."""
    dtype = kernel.every(Contraction)[0].x.dtype
    if dtype == I8:
        return f"tl.dot({x}, {y}, {total}, out_dtype=tl.int32)"
    if dtype == E4M3 and tf32:
        keeps_few_digits = all(store.value.dtype in FLOAT8S for store in kernel.stores)
        coarse = keeps_few_digits and volume(kernel.reduced) <= DEEPEST_COARSE_SUM
        return f"eights.{'coarse_dot' if coarse else 'dot'}({x}, {y}, {total})"
    return f"tl.dot({_widened(x, dtype)}, {_widened(y, dtype)}, {total})"
