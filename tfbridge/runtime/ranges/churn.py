"""Warns of a cluster that keeps compiling."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from absl import logging

from tfbridge.runtime.compiler import Request

PATIENCE = 8
"""Compiles for one cause. Bounds that grow are none, since they soon stop."""
LONGEST_SHOWN = 8


class Churn:
    def __init__(self, names: Sequence[str]) -> None:
        """`names` are those of the inputs and then the weights."""
        self._names = names
        self._last: dict[bool, Request] = {}
        self._causes: Counter[int | str] = Counter()
        self._warned = False

    def note(self, request: Request) -> None:
        """A call has waited for this program."""
        is_answered = bool(request.sizing.answers)
        last, self._last[is_answered] = self._last.get(is_answered), request
        if self._warned or last is None:
            return
        for cause, what, old, new in self._changes(last, request):
            self._causes[cause] += 1
            if self._causes[cause] >= PATIENCE:
                self._warned = True
                logging.warning(
                    "tfbridge keeps compiling a cluster, because %s changes: it was %s, and is now %s. "
                    "One program cannot serve both. Keep it to a few values, for instance by padding.",
                    *(what, old, new),
                )
                return

    def _changes(self, last: Request, request: Request) -> Iterator[tuple[int | str, str, object, object]]:
        for port, (name, old, new) in enumerate(zip(self._names, last.types, request.types)):
            of_value = old == new and port in request.values
            was, now = (x.values[port].ravel() if of_value else x.types[port].shape for x in (last, request))
            ranged = {x.axis for x in request.sizing.bounds if (x.port, x.of_value) == (port, of_value)}
            is_alike = old.dtype == new.dtype and len(was) == len(now)
            if not is_alike or not ranged.issuperset(np.flatnonzero(np.not_equal(was, now)).tolist()):
                before, after = (
                    map(_shown, (last.values[port], request.values[port])) if of_value else (old, new)
                )
                yield port, f"the {'value' if of_value else 'shape'} of its input '{name}'", before, after
        for site, answer in request.sizing.answers.items():
            if not np.array_equal(earlier := last.sizing.answers.get(site, answer), answer):
                yield (
                    site,
                    f"what '{site.rpartition('#')[0]}' finds in the data",
                    _shown(earlier),
                    _shown(answer),
                )


def _shown(value: object) -> str:
    return np.array2string(np.asarray(value), threshold=LONGEST_SHOWN, separator=",")
