"""Presses Ctrl-C at each moment of a call in turn."""

import itertools
import signal
import sys
import threading


def interrupted_everywhere(call, where="/tfbridge/backends/"):
    """Interrupt `call` at each call and return that code in `where` takes part in, and yield after each.

    The traceback is still alive at that point, as it is at an interactive prompt.
    """
    handler, hook = signal.signal(signal.SIGINT, signal.default_int_handler), sys.unraisablehook
    sys.unraisablehook = lambda _: None  # Python drops what a finaliser raises.
    try:
        for moment in itertools.count():
            place, interrupt = _interrupt(call, moment, where)
            if place is None:
                return
            yield place
            del interrupt
    finally:
        signal.signal(signal.SIGINT, handler)
        sys.unraisablehook = hook


def _interrupt(call, moment, where):
    events, place = itertools.count(), None

    def profile(frame, event, function):
        nonlocal place
        if event == "c_call" and function.__name__ == "__exit__":
            return  # Python runs no signal handler between a block and an `__exit__` that is written in C.
        files = [each.f_code.co_filename for each in (frame, frame.f_back) if each]
        if any(where in file for file in files) and next(events) == moment:
            place = f"{event} in {frame.f_code.co_qualname}, line {frame.f_lineno}"
            signal.raise_signal(signal.SIGINT)

    try:
        try:
            sys.setprofile(profile)
            call()
        finally:
            sys.setprofile(None)
    except KeyboardInterrupt as interrupt:
        return place, interrupt
    return place, None


def on_another_thread(call):
    """The call's result. A lock that was left held shows as a failure, where it would hang."""
    results = []
    thread = threading.Thread(target=lambda: results.append(call()), daemon=True)
    thread.start()
    thread.join(60)
    assert results, "the call hangs, or failed"
    return results[0]
