"""A generated kernel's source and its machine code. It imports no NumPy, so that builders start quickly."""

import json
from dataclasses import dataclass
from typing import NamedTuple

TRAILING_POINTERS = 2
"""Triton adds parameters for scratch memory, where it keeps descriptors, and for profiling."""

E4M3_POINTER, BYTES_POINTER = "*fp8e4nv", "*u8"
"""Where there is no float8, a kernel gets the second for the first."""


class Argument(NamedTuple):
    name: str
    type: str
    """As Triton spells it, such as *fp16 or i32."""
    aligned: bool
    """Whether the address or number is a multiple of 16."""

    def type_on(self, has_float8: bool) -> str:
        return BYTES_POINTER if self.type == E4M3_POINTER and not has_float8 else self.type


@dataclass(frozen=True)
class Code:
    """Everything that decides a compiled kernel. The text defines one Triton function, `kernel`."""

    text: str
    arguments: tuple[Argument, ...]
    warps: int
    stages: int = 1
    contract: bool = False
    """Whether a multiplication and an addition may round once."""
    resident_blocks: int = 1
    """How many blocks must fit on a multiprocessor at once, which limits a thread's registers."""


@dataclass(frozen=True)
class Binary:
    image: bytes
    """What the driver loads."""
    shared_bytes: int
    warps: int
    scratch_bytes: int = 0

    def to_bytes(self) -> bytes:
        return json.dumps([self.shared_bytes, self.warps, self.scratch_bytes]).encode() + b"\n" + self.image

    @classmethod
    def from_bytes(cls, data: bytes) -> "Binary":
        header, image = data.split(b"\n", 1)
        return cls(image, *json.loads(header))
