"""A cluster's plans in a backend's store, from which another process runs it without compiling."""

import pickle
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from absl import logging

from tfbridge.backends.base import Store
from tfbridge.ir.collector import collector_paused
from tfbridge.passes import Assumption, Judge
from tfbridge.runtime.digests import digest

MOST_HEARINGS = 4
LARGEST_BYTES = 64 << 20
"""A plan holds the graph's constants. One that is larger would crowd out all else."""


class Ruling(NamedTuple):
    assumption: Assumption
    granted: bool


class Hearing(list[Ruling]):
    """What the passes asked of a judge, in order. The same answers lead to the same plan."""

    def before(self, judge: Judge) -> Judge:
        def noting(assumption: Assumption) -> bool:
            self.append(Ruling(assumption, granted := judge(assumption)))
            return granted

        return noting

    def replayed(self) -> Judge:
        granted = {assumption.key for assumption, is_granted in self if is_granted}
        return lambda assumption: assumption.key in granted

    @property
    def answers(self) -> list[bool]:
        return [bool(granted) for _, granted in self]


class StoredPlans:
    """Without a store it finds and keeps nothing. An entry that cannot be read is not there."""

    def __init__(self, store: Store | None, *cluster: object) -> None:
        """`cluster` is all that decides its plans, besides each one's request and hearing."""
        self._store, self._cluster = store, cluster

    def find(self, request: object, judge: Judge) -> tuple[Any, Hearing] | None:
        """The judge is asked just what the passes would ask."""
        if not self._store:
            return None
        name = digest(request)
        for hearing in self.get("hearings", name) or ():
            if all(judge(assumption) == granted for assumption, granted in hearing):
                plan = self.get(name, hearing.answers)
                return None if plan is None else (plan, hearing)
        return None

    def keep(self, request: object, hearing: Hearing, plan: object) -> None:
        if not self._store:
            return
        name = digest(request)
        self.put(name, hearing.answers, item=plan)
        known: Sequence[Hearing] = self.get("hearings", name) or ()
        if all(each.answers != hearing.answers for each in known):
            self.put("hearings", name, item=[hearing, *known][:MOST_HEARINGS])

    def get(self, *key: object) -> Any:
        data = self._store.get(self._name, *key) if self._store else None
        try:
            with collector_paused():
                return pickle.loads(data) if data else None
        except Exception as error:
            logging.vlog(1, "tfbridge cannot read a stored plan: %r", error)
            return None

    def put(self, *key: object, item: object) -> None:
        if not self._store:
            return
        try:
            with collector_paused():
                data = pickle.dumps(item, pickle.HIGHEST_PROTOCOL)
        except Exception as error:
            logging.log_first_n(logging.WARNING, "tfbridge cannot keep a plan on disk: %r", 1, error)
            return
        if len(data) <= LARGEST_BYTES:
            self._store.put(self._name, *key, data=data)

    @cached_property
    def _name(self) -> bytes:
        return digest(*self._cluster)
