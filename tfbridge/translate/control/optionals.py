"""Optional values, in which a condition hands its gradient what one branch has computed."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tfbridge.ir import Value
from tfbridge.translate.control import forms
from tfbridge.translate.control.forms import Packable, Packed, Record
from tfbridge.translate.driver import Translation


@dataclass(frozen=True, eq=False)
class OptionalValue(Packable):
    is_present: Value
    components: tuple[Any, ...] | None
    """None if it is never present."""

    def packed(self, b: Translation) -> Packed:
        held = Packed(None)
        if self.components is not None:
            held = forms.record(None, [forms.pack(b, component) for component in self.components])
        return forms.record(OptionalValue, [forms.pack(b, self.is_present), held])

    @classmethod
    def unpacked(cls, b: Translation, parts: Sequence[Packed], notes: None) -> "OptionalValue":
        is_present, (held, leaves) = parts
        components = None
        if isinstance(held, Record):
            components = tuple(forms.unpack(b, part) for part in forms.split(held.parts, leaves))
        return cls(forms.unpack(b, is_present), components)
