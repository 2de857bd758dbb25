"""Takes up, in a new process, the programs that a cluster was warmed with."""

import contextlib
import weakref
from dataclasses import replace
from functools import partial

import numpy as np

from tfbridge.backends import background
from tfbridge.errors import BridgeError
from tfbridge.runtime.compiled import Unserved
from tfbridge.runtime.programs import Entry
from tfbridge.runtime.ranges.family import Family
from tfbridge.runtime.ranges.router import Router
from tfbridge.runtime.warming.records import Record, WarmedFamily, WarmedProgram, find_record, keep_record
from tfbridge.runtime.weights import Weights
from tfbridge.translate import Subgraph
from tfbridge.translate.host_values import branches_of


def remember(router: Router) -> None:
    families = []
    for family in router.families():
        programs = [
            WarmedProgram(x.bounds, replace(x.request.sizing, bounds={}), x.request.streamed, x.is_spare)
            for x in family.entries()
            if x.is_warmed and not x.is_refused
        ]
        if programs and not router.compiler.options.deterministic:
            sample = family.dimensions.sample
            families.append(WarmedFamily(sample, family.seen, family.pinned, family.counting, programs))
    if families:
        keep_record(router.compiler, Record(router.ranging.subgraph, families))


def resume(router: Router, weights: Weights) -> None:
    """Load the widest programs now, and the others in the background. One for a single shape waits for it."""
    record = None if router.compiler.options.deterministic else find_record(router.compiler)
    if record is None:
        return
    router.ranging = router.compiler.for_ranges(record.subgraph)
    for warmed in record.families:
        family = router.family(warmed.sample)
        family.seen, family.pinned, family.counting = warmed.seen, warmed.pinned, warmed.counting
        entries = [family.entry(*program) for program in warmed.programs]
        for entry in entries:
            entry.is_warmed = True
        ranged = [x for x in entries if not x.bounds.is_exact or x.is_spare] if family.takes(weights) else []
        for entry in sorted(ranged, key=lambda entry: entry.is_spare):
            if entry.is_spare:
                background.submit(
                    partial(_load, weakref.ref(router), weakref.ref(entry), weakref.ref(weights))
                )
                continue
            with contextlib.suppress(BridgeError):
                router.build_spare(entry, weights)
                rehearse(family, entry, weights)


def _load(
    router: "weakref.ref[Router]", entry: "weakref.ref[Entry]", weights: "weakref.ref[Weights]"
) -> None:
    if (owner := router()) and (wanted := entry()) and (bound := weights()):
        owner.build_spare(wanted, bound)


def rehearse(family: Family, entry: Entry, weights: Weights) -> None:
    """Run a padded program on whatever its memory holds, so that no call pays for a first run.

    That would spoil state, and might never leave a loop.
    """
    request = entry.request
    if not entry.sizes or entry.bounds.is_exact or request.in_place or weights.follow_variables:
        return
    if _has_loop(entry.compiler.subgraph):
        return
    compiled = entry.compiled(weights)
    # Stale memory could give a suppression every box to work through.
    is_cut_short = entry.sizes.counted and family.admits(entry, entry.bounds.least)
    fit = compiled.fit(family.dimensions.given(entry.bounds.least if is_cut_short else entry.bounds.most))
    inputs = [np.empty(0, type.dtype) for type in request.types[: len(request.types) - len(weights.each)]]
    for to_host in True, False:  # The second run is recorded.
        with contextlib.suppress(Unserved, BridgeError):
            compiled.run(inputs, weights, to_host, fit)


def _has_loop(subgraph: Subgraph) -> bool:
    return any("body" in node.attrs or any(map(_has_loop, branches_of(node))) for node in subgraph.nodes)
