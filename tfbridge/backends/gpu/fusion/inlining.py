"""Computes one kernel inside the loop of the only kernel that reads it."""

from tfbridge.backends.gpu.fusion.alignment import Alignment
from tfbridge.backends.gpu.fusion.groups import Group, Groups
from tfbridge.backends.gpu.fusion.join import Refused, forwarded, handed_over
from tfbridge.backends.gpu.kernel import Kernel, Kind
from tfbridge.backends.gpu.scalars import Buffer, Reduction
from tfbridge.ir import merge_origins


def inlined(first: Kernel, second: Kernel) -> Kernel:
    """The second kernel, computing the first's only store in place and taking over its reduced axes."""
    alignment = Alignment(first, second)
    for store, load in handed_over(first, second):
        alignment.match(store.offset, load.offset)
    first, second = first.substituted(alignment.mapping), second.substituted(alignment.mapping)
    if any(scalar.over != set(second.reduced) for scalar in first.every(Reduction)):
        raise Refused("the two run along different axes")
    reduced = tuple(dict.fromkeys(second.reduced + first.reduced))
    origins = merge_origins(first.origins, second.origins)
    return Kernel(second.rows, reduced, forwarded(first, second).stores, origins)


def private_producers(groups: Groups, group: Group, kind: Kind, outputs: set[Buffer]) -> list[Group]:
    """Producers of one buffer that only `group` reads."""
    return [
        producer
        for producer in groups.producers(group)
        if producer.kernel.kind is kind and len(producer.kernel.stores) == 1
        if producer.kernel.stores[0].buffer not in outputs and groups.consumers(producer) == [group]
    ]
