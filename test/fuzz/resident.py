"""Runs random graphs on the device BRIDGE, in workers that have it: python -m test.fuzz.resident SEEDS."""

import functools
import sys
from unittest import mock

from test.fuzz import campaign
from test.fuzz.workers import parse_numbers


@functools.cache
def _add_device(backend):
    campaign.set_up_tensorflow()
    import tfbridge
    from test.fuzz.ways import WAYS, resident

    tfbridge.enable(resident=True, backend=backend)
    tfbridge.disable()
    WAYS["resident"] = resident


def _try_seed(backend, most_ops, seed, announce):
    _add_device(backend)
    with mock.patch.object(campaign, "way_in", lambda seed: "resident"):
        return campaign.try_seed(backend, most_ops, seed, announce)


def run_seeds(seeds, backend="CPU"):
    """Yield a record for each seed."""
    with mock.patch.object(campaign, "try_seed", _try_seed):
        yield from campaign.run_seeds(seeds, backend)


if __name__ == "__main__":
    from test.fuzz import resident  # A worker could not import a function of __main__.

    summary = campaign.Summary(resident.run_seeds(parse_numbers(sys.argv[1])))
    print(*map(campaign.describe, summary.failures), summary, sep="\n")
    sys.exit(bool(summary.failures))
