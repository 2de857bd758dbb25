"""Holds Ctrl-C back during a short change that must not stop halfway."""

import contextlib
import functools
import signal
import threading
from collections.abc import Iterator
from types import FrameType


@contextlib.contextmanager
def interrupts_deferred() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    # Python runs a signal's handler on the main thread alone.
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    frames: list[FrameType | None] = []
    signal.signal(signal.SIGINT, functools.wraps(handler)(lambda _, frame: frames.append(frame)))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if frames:
            handler(signal.SIGINT, frames[0])
