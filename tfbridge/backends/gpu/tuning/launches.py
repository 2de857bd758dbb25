"""The launches that run one kernel."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from tfbridge.backends.gpu.kernel_ir.calls import Call, Launch, Pointer
from tfbridge.backends.gpu.kernel_ir.kernel import Kernel
from tfbridge.backends.gpu.kernel_ir.scalars import Buffer


@dataclass(frozen=True)
class Setup:
    """A launch that copies a weight into the layout that a library wants, once."""

    source: Buffer
    target: Buffer
    launch: Launch


@dataclass
class Launches:
    """What runs one kernel."""

    each_call: list[Launch] = field(default_factory=list)
    setups: list[Setup] = field(default_factory=list)

    def moved(self, buffers: dict[Buffer, Buffer]) -> "Launches":
        """The same on other buffers. Those that `buffers` leaves out are its own, and are made anew."""

        def new(buffer: Buffer) -> Buffer:
            return buffers.setdefault(buffer, Buffer(buffer.type))

        def launch(old: Launch) -> Launch:
            return Launch(old.call, tuple(Pointer(new(p.buffer), p.offset) for p in old.pointers))

        setups = [Setup(new(each.source), new(each.target), launch(each.launch)) for each in self.setups]
        return Launches(list(map(launch, self.each_call)), setups)


class Planned(NamedTuple):
    kernel: Kernel
    launches: Launches


def calls_of(plan: Iterable[Launches]) -> Iterator[Call]:
    for launches in plan:
        yield from (launch.call for launch in launches.each_call)
        yield from (setup.launch.call for setup in launches.setups)
