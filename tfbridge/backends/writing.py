"""Makes a write of state all or nothing, and says so loudly where it could not."""

import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import Any

HELD_BACK = signal.SIGINT, signal.SIGTERM


class StateError(RuntimeError):
    """A call failed after it had begun to write state. Never a cause to fall back, or to run it again."""


class StateLost(StateError):
    """The state is neither old nor new."""


@contextlib.contextmanager
def _signals_held_back() -> Iterator[None]:
    # Python runs a signal's handler on the main thread alone.
    on_main_thread = threading.current_thread() is threading.main_thread()
    handlers: dict[int, Any] = {
        n: h for n in HELD_BACK if on_main_thread and callable(h := signal.getsignal(n))
    }
    heard: dict[int, Any] = {}
    try:
        for number in handlers:
            signal.signal(number, heard.__setitem__)
        yield
    finally:
        for number in reversed(handlers):
            signal.signal(number, handlers[number])
        for number, frame in heard.items():
            handlers[number](number, frame)


@contextlib.contextmanager
def writing_state() -> Iterator[None]:
    """Ctrl-C waits until the body has ended. If the body fails, this raises StateLost."""
    with _signals_held_back():
        try:
            yield
        except BaseException as error:
            raise StateLost(f"A call failed while it wrote its variables, which are lost. {error}") from error


@contextlib.contextmanager
def after_writing_state() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise StateError(f"A call failed after it had written its variables. {error}") from error
