"""What to change in a sizing when a counted size does not fit it."""

from collections.abc import Mapping
from dataclasses import replace

from tfbridge.errors import UnsupportedError
from tfbridge.runtime.ranges.bounds import rung
from tfbridge.translate import ALL, NeedsExact, Sizing

LATER_COUNTS = 4
"""Only the first count to outgrow its room is sure. Later ones are believed up to this multiple of it."""


def room_for(outgrown: Mapping[str, int]) -> dict[str, int]:
    most = LATER_COUNTS * next(iter(outgrown.values()))
    return {site: rung(min(count, most), 1) for site, count in outgrown.items()}


def with_exact_sites(sizing: Sizing, need: NeedsExact) -> Sizing:
    """Earlier answers no longer hold."""
    sites = set(map(str, need.causes))
    if sizing.exact is ALL or sites <= sizing.exact:
        node = min(sites, default="").rpartition("#")[0]
        raise UnsupportedError(f"'{node}' counts inside a loop or a branch what must be known before it.")
    return replace(sizing, exact=sizing.exact | sites, answers={})
