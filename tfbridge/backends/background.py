"""Work that no call waits for: programs compiled ahead of need, and the tuning of those in use.

Each kind has a thread of its own, so that a compile never queues behind a long tuning.
"""

import atexit
import collections
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from queue import SimpleQueue

from absl import logging

from tfbridge.counters import stats
from tfbridge.errors import BridgeError, InputError

SWITCH_SECONDS = 1e-4
"""A call lets go of the GIL many times, and each time would wait 5 ms for a thread that computes."""
POLL_SECONDS = 0.005
LEAST_WORK_SECONDS = 0.002
REST_FACTOR, DEVICE_REST_FACTOR = 2, 8
"""A call can run beside Python's work, but not beside a timing."""
LONGEST_REST_SECONDS = 0.5
QUIET_SECONDS = 1.0
EXIT_SECONDS = 5.0
"""How long an exit waits for a job to leave CUDA's libraries, which must not be unloaded under it."""

Job = Callable[[], object]


class _Stopped(BaseException):
    """Unwinds a job when the process exits."""


class _Lane:
    def __init__(self, name: str) -> None:
        self.jobs: collections.deque[Job] = collections.deque()
        """The first stays here while it runs."""
        self._name, self._ident = name, 0
        self._bell: SimpleQueue[None] = SimpleQueue()
        self._serving = threading.Lock()

    def is_current(self) -> bool:
        return self._ident == threading.get_ident()

    def wake(self) -> None:
        if not self._serving.locked():
            threading.Thread(target=self._serve, name=self._name, daemon=True).start()
        self._bell.put(None)

    def _serve(self) -> None:
        if not self._serving.acquire(blocking=False):
            return
        self._ident = threading.get_ident()
        while True:
            self._bell.get()
            while self.jobs:
                _state.run(self.jobs[0])
                self.jobs.popleft()


class _State:
    def __init__(self) -> None:
        self.compiles, self.tunings = _Lane("tfbridge-ahead"), _Lane("tfbridge-tune")
        self.waiters: set[object] = set()
        self.urgent: set[object] = set()
        self.hurries: set[object] = set()
        self.faults: collections.deque[Exception] = collections.deque(maxlen=1)
        self.exiting = False
        self.rested = self.last_call = 0.0
        self.calls = 0
        self.usual_interval: float | None = None
        self._running, self._lock = 0, threading.Lock()

    def is_busy(self) -> bool:
        """A lane that is seen empty may get a job from the other, which is then seen."""
        return bool(self.compiles.jobs or self.tunings.jobs or self.compiles.jobs or self.tunings.jobs)

    def run(self, job: Job) -> None:
        self._count_running(1)
        try:
            if self.tunings.is_current():
                self.rested = self.last_call = time.monotonic()
            give_way()
            job()
        except _Stopped:
            pass
        except (BridgeError, InputError) as error:
            logging.vlog(1, "tfbridge gives up a job in the background: %s", error)
        except Exception as error:
            logging.exception("tfbridge failed in the background. Calls go on with the programs they have.")
            self.faults.append(error)
        finally:
            self._count_running(-1)

    def _count_running(self, change: int) -> None:
        with self._lock:
            self._running += change
            if not self._running:
                self.restore_interval()
            elif self.usual_interval is None:
                self.usual_interval = sys.getswitchinterval()
                sys.setswitchinterval(min(self.usual_interval, SWITCH_SECONDS))

    def restore_interval(self) -> None:
        if self.usual_interval is not None and sys.getswitchinterval() <= SWITCH_SECONDS:
            sys.setswitchinterval(self.usual_interval)
        self.usual_interval = None


_state = _State()


def submit(job: Job) -> None:
    """Run it after those submitted before, and ahead of all tuning. An exit or a fork drops it."""
    _add(_state.compiles, job)


def submit_tuning(job: Job) -> None:
    """It must call `give_way` often."""
    _add(_state.tunings, job)


def _add(lane: _Lane, job: Job) -> None:
    if not _state.exiting:
        lane.jobs.append(job)
        lane.wake()


def wait_for_tuning() -> None:
    """Return once tfbridge has no more compiling or tuning to do in the background."""
    assert not is_current(), "a job cannot wait for itself"
    with _among(_state.waiters):
        for lane in _state.compiles, _state.tunings:
            if lane.jobs:  # Ctrl-C may have come before its thread was told.
                lane.wake()
        while _state.is_busy():
            time.sleep(POLL_SECONDS)
    if _state.faults:
        raise _state.faults.pop()


def is_current() -> bool:
    """Whether this thread is one of the background's."""
    return _state.compiles.is_current() or _state.tunings.is_current()


def is_unhurried() -> bool:
    """Whether this thread is one of the background's, and nobody waits for it."""
    return is_current() and not _state.waiters


def is_tuning() -> bool:
    """Whether this thread is the one that tunes."""
    return _state.tunings.is_current()


@contextlib.contextmanager
def urgent() -> Iterator[None]:
    """Tuning stands still meanwhile. What is done here must not wait for it."""
    with _among(set() if is_tuning() else _state.urgent):
        yield


@contextlib.contextmanager
def _among(members: set[object]) -> Iterator[None]:
    member = object()
    try:
        members.add(member)
        yield
    finally:
        members.discard(member)


@contextlib.contextmanager
def without_rests() -> Iterator[None]:
    """For tuning that holds a lock which a call may want."""
    with _among(_state.hurries if is_tuning() else set()):
        yield


def give_way(held_device: bool = False) -> None:
    """For long work to call between its steps, outside a device's turn. A caller's thread goes straight on.

    A job ends here if the process is exiting. Tuning waits here for more urgent work, and while calls keep
    coming it rests for a multiple of the time that it has worked.
    """
    state = _state
    if is_tuning() and not state.hurries:
        worked = time.monotonic() - state.rested
        due = held_device or worked >= LEAST_WORK_SECONDS
        rest = worked * (DEVICE_REST_FACTOR if held_device else REST_FACTOR)
        until = time.monotonic() + min(rest, LONGEST_REST_SECONDS) * due
        while not state.exiting and (
            state.urgent or state.compiles.jobs or (time.monotonic() < until and not is_quiet())
        ):
            time.sleep(POLL_SECONDS)
            due = True
        if due:
            state.rested = time.monotonic()
    if state.exiting and is_current():
        raise _Stopped


def note_waiting() -> None:
    """As `give_way`, for a job that is waiting for another process, and so needs no rest."""
    if is_tuning():
        _state.rested = time.monotonic()
    if _state.exiting and is_current():
        raise _Stopped


def is_quiet() -> bool:
    """Whether somebody waits for the background, or else no call has been seen for a while."""
    if (calls := stats().cluster_runs) != _state.calls:
        _state.calls, _state.last_call = calls, time.monotonic()
    return bool(_state.waiters) or time.monotonic() - _state.last_call > QUIET_SECONDS


def _stop() -> None:
    _state.exiting, deadline = True, time.monotonic() + EXIT_SECONDS
    while _state.is_busy() and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def _forget() -> None:
    """A forked child has none of the threads."""
    global _state
    _state.restore_interval()
    _state = _State()


atexit.register(_stop)
os.register_at_fork(after_in_child=_forget)
