"""The chip that kernels are planned for. No chip's figures stand anywhere else."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Target:
    architecture: int
    """The compute capability, such as 90."""
    multiprocessors: int
    shared_bytes: int
    """The most that one block may have."""
    bytes_per_microsecond: float
    operations_per_microsecond: float
    """Of float16 products. Both rates are rough, and serve only to compare one cost with another."""

    @property
    def overlaps_launches(self) -> bool:
        """Whether a kernel can be launched while the one before it still runs."""
        return self.architecture >= 90

    @property
    def has_tma(self) -> bool:
        """Whether a copy engine moves tiles between global and shared memory."""
        return self.architecture >= 90

    @property
    def formats(self) -> frozenset[str]:
        """What the tensor cores multiply."""
        return frozenset({"float16", "bfloat16", "tf32", "int8", *["float8"] * (self.architecture >= 89)})

    @property
    def filling_blocks(self) -> int:
        """About two blocks for each multiprocessor, as a power of two."""
        return max(1 << self.multiprocessors.bit_length(), 16)

    def within(self, other: "Target") -> "Target":
        """What is left of this chip when it keeps to the limits of another."""
        return replace(
            self,
            architecture=min(self.architecture, other.architecture),
            multiprocessors=min(self.multiprocessors, other.multiprocessors),
            shared_bytes=min(self.shared_bytes, other.shared_bytes),
        )


A100 = Target(80, 108, 163 << 10, 1.8e6, 312e6)
A10 = Target(86, 72, 99 << 10, 0.6e6, 125e6)
L4 = Target(89, 58, 99 << 10, 0.3e6, 121e6)
H100 = Target(90, 132, 227 << 10, 3e6, 800e6)
B200 = Target(100, 148, 227 << 10, 7e6, 2000e6)
RTX_5090 = Target(120, 170, 99 << 10, 1.8e6, 210e6)

TARGETS = {target.architecture: target for target in (A100, A10, L4, H100, B200, RTX_5090)}
"""A typical chip of each supported architecture."""

ASSUMED = H100
"""What is planned for where there is no GPU to ask."""


def relative(architecture: int) -> Target:
    """The typical chip of this architecture, or of the last one before it."""
    return TARGETS[max(known for known in TARGETS if known <= architecture)]


def target_of(architecture: int, multiprocessors: int, shared_bytes: int) -> Target:
    rates = relative(architecture)
    return replace(
        rates, architecture=architecture, multiprocessors=multiprocessors, shared_bytes=shared_bytes
    )
