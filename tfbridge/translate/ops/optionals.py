"""Optional values, which the gradients of conditions use."""

from typing import Any

from tfbridge.ir import Value
from tfbridge.translate.control.optionals import OptionalValue
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch
from tfbridge.translate.registry import translates

_ABSENT = "the optional holds no value"


@translates("OptionalFromValue", variadic="components")
def from_value(b: Translation, components: list[Any]) -> OptionalValue:
    return OptionalValue(b.constant(True), tuple(components))


@translates("OptionalNone")
def none(b: Translation) -> OptionalValue:
    return OptionalValue(b.constant(False), None)


@translates("OptionalHasValue")
def has_value(b: Translation, optional: OptionalValue) -> Value:
    return optional.is_present


@translates("OptionalGetValue")
def get_value(b: Translation, optional: OptionalValue, *, output_types: tuple[Any, ...]) -> list[Any]:
    if optional.components is None:
        raise Mismatch(_ABSENT)
    if len(optional.components) != len(output_types):
        raise Mismatch(f"the optional holds {len(optional.components)} values, not {len(output_types)}")
    b.require(optional.is_present, _ABSENT)
    return list(optional.components)
