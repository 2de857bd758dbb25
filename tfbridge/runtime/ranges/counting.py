"""How the sizing of counted sizes changes when one does not fit it."""

from collections.abc import Mapping
from dataclasses import replace

from tfbridge.errors import UnsupportedError
from tfbridge.runtime.ranges.bounds import rung
from tfbridge.translate import ALL, NeedsExact, Sizing

LATER_COUNTS = 4
"""Only the first count to outgrow its room is sure. Later ones are believed up to this multiple of it."""


def with_room(sizing: Sizing, outgrown: Mapping[str, int]) -> Sizing:
    most = LATER_COUNTS * next(iter(outgrown.values()))
    return with_capacities(sizing, {site: rung(min(count, most), 1) for site, count in outgrown.items()})


def with_capacities(sizing: Sizing, least: Mapping[str, int]) -> Sizing:
    larger = {site: size for site, size in least.items() if size > sizing.capacities.get(site, 0)}
    return replace(sizing, capacities={**sizing.capacities, **larger})


def joined(known: Sizing, served: Sizing) -> Sizing:
    """What later calls begin with, after one that needed `served`."""
    if served.exact is ALL or known.exact is ALL:
        return known
    return replace(with_capacities(known, served.capacities), exact=known.exact | served.exact)


def is_within(sizing: Sizing, known: Sizing) -> bool:
    """Whether a call may begin with it: it has no answers, and nothing that only a wrong call has needed."""
    if sizing.answers or sizing.exact is ALL or known.exact is ALL or not sizing.exact <= known.exact:
        return False
    return all(size <= known.capacities.get(site, 0) for site, size in sizing.capacities.items())


def with_exact_sites(sizing: Sizing, need: NeedsExact) -> Sizing:
    """Earlier answers no longer hold."""
    sites = set(map(str, need.causes))
    if sizing.exact is ALL or sites <= sizing.exact:
        node = min(sites, default="").rpartition("#")[0]
        raise UnsupportedError(f"'{node}' counts inside a loop or a branch what must be known before it.")
    return replace(sizing, exact=sizing.exact | sites, answers={})
