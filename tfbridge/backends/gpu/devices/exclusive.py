"""A context manager for one thread at a time, whose lock Ctrl-C cannot leave held."""

import abc
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any


class Exclusive(abc.ABC):
    """A `with` statement on it is a turn.

    Python may raise KeyboardInterrupt before the first line of an `__exit__`, where no `try` can catch it.
    So each statement gets an `__exit__` of its own, which it drops however it ends. If that had not run to
    its end by then, a weak reference's callback ends the turn.
    """

    def __init__(self) -> None:
        self._lock: Any = threading.RLock()  # Never taken twice: unlike a Lock, it knows its owner.
        self._exits: dict[int, weakref.ref[Any]] = {}

    def __enter__(self) -> None:
        self._lock.acquire()
        self._begin_turn()

    @property
    def __exit__(self) -> Callable[..., None]:
        """A `with` statement looks this up before it calls `__enter__`."""
        if self._lock._is_owned():
            raise RuntimeError("tfbridge was called in the middle of its own call, as by a signal handler.")
        leave = partial(self._leave)
        self._exits[threading.get_ident()] = weakref.ref(leave, self._exit_dropped)
        return leave

    def _take_turn_if_free(self) -> None:
        """An empty turn, without waiting."""
        if self._lock._is_owned():
            return
        try:
            if self._lock.acquire(blocking=False):
                self._begin_turn()
                self._end_turn(failed=False)
                self._lock.release()
        except BaseException:
            self._abandon_turn()
            raise

    def _leave(self, error_type: type | None, *_: object) -> None:
        self._end_turn(failed=error_type is not None)
        self._lock.release()
        del self._exits[threading.get_ident()]

    def _exit_dropped(self, reference: weakref.ref[Any]) -> None:
        # A traceback can keep an exit that was never used until some other turn is under way.
        if self._exits.get(threading.get_ident()) is reference:
            del self._exits[threading.get_ident()]
            self._abandon_turn()

    def _abandon_turn(self) -> None:
        if self._lock._is_owned():
            try:
                self._end_turn(failed=True)
            finally:
                self._lock.release()

    @abc.abstractmethod
    def _begin_turn(self) -> None: ...

    @abc.abstractmethod
    def _end_turn(self, failed: bool) -> None:
        """Runs again if it is interrupted, and also after a `_begin_turn` that was."""
