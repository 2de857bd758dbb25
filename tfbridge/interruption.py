"""Lets Ctrl-C stop a loop that TensorFlow has called.

Python acts on a signal only on the main thread, and only when that runs Python, which it does not while it
waits for TensorFlow. So for as long as such a loop runs, `faulthandler` takes the signal and writes to a
pipe, and the loop looks there between its turns. Any other loop meets Python's own KeyboardInterrupt.
"""

import contextlib
import faulthandler
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator

_HEADING = b"most recent call first"
"""`faulthandler` writes a stack in many pieces, and only the first means another press."""


class CancelledError(KeyboardInterrupt):
    """It reaches the main thread as TensorFlow makes its own CancelledError, and must have that name.

    TensorFlow's bindings turn an exception of any other name, raised at that moment, into a RuntimeError.
    """


def _main_thread_waits_for_tensorflow() -> bool:
    frame = sys._current_frames().get(threading.main_thread().ident or 0)
    while frame:
        package = frame.f_globals.get("__name__", "").partition(".")[0]
        if package not in ("tfbridge", "contextlib"):
            return bool(package == "tensorflow")
        frame = frame.f_back
    return False


class _Listener:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._loops = 0
        self._pipe: tuple[int, int] | None = None
        self.presses = 0

    def begin(self) -> None:
        with self._lock:
            self._loops += 1
            if self._loops == 1:
                self._pipe = self._pipe or os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
                faulthandler.register(signal.SIGINT, self._pipe[1], all_threads=False)

    def end(self) -> None:
        with self._lock:
            self._loops -= 1
            if not self._loops:
                faulthandler.unregister(signal.SIGINT)
                if self._has_heard():
                    os.kill(os.getpid(), signal.SIGINT)

    def poll(self) -> None:
        with self._lock:
            if not self._has_heard():
                return
            if _main_thread_waits_for_tensorflow():
                self.presses += 1
            else:
                faulthandler.unregister(signal.SIGINT)
                signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _has_heard(self) -> bool:
        try:
            return self._pipe is not None and _HEADING in os.read(self._pipe[0], 1 << 16)
        except BlockingIOError:
            return False

    def forget(self) -> None:
        """A forked child has none of the loops, and must not share their pipe."""
        if self._loops:
            faulthandler.unregister(signal.SIGINT)
        self._lock, self._loops, self._pipe = threading.Lock(), 0, None


_LISTENER = _Listener()
os.register_at_fork(after_in_child=_LISTENER.forget)


@contextlib.contextmanager
def interruptible() -> Iterator[Callable[[], None]]:
    """Gives what a loop calls between its turns. A program with a handler of its own is left to that."""
    handler = signal.getsignal(signal.SIGINT)
    is_default = getattr(handler, "__wrapped__", handler) is signal.default_int_handler
    if not is_default or not _main_thread_waits_for_tensorflow():
        yield lambda: None
        return
    presses = _LISTENER.presses

    def raise_if_interrupted() -> None:
        _LISTENER.poll()
        if _LISTENER.presses > presses:
            raise CancelledError

    _LISTENER.begin()
    try:
        yield raise_if_interrupted
    finally:
        _LISTENER.end()
