"""Captures launches in CUDA graphs, which replay them with less work for the host."""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from absl import logging
from cuda.bindings import driver as cu

from tfbridge.backends.gpu.devices.cuda.driver import SUCCESS, Health, check
from tfbridge.errors import BackendError

ATTEMPTS = 3
"""A capture breaks whenever another thread waits for the whole GPU, so the next one may well succeed."""

T = TypeVar("T")
_RELAXED = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED


class _Recording:
    """A CUDA graph, ready to launch."""

    def __init__(self, graph: Any, stream: Any, release: Callable[[Any], None]) -> None:
        self._stream, self._executable = stream, check(cu.cuGraphInstantiate(graph, 0))
        weakref.finalize(self, release, partial(cu.cuGraphExecDestroy, self._executable)).atexit = False

    def __call__(self) -> None:
        check(cu.cuGraphLaunch(self._executable, self._stream))


def attempted(record: Callable[[], Callable[[], None]]) -> Callable[[], None] | None:
    for _ in range(ATTEMPTS):
        try:
            return record()
        except BackendError as error:
            if Health.failure:
                raise
            logging.vlog(1, "tfbridge could not record a CUDA graph: %s", error)
    return None


class Recorder:
    def __init__(self, stream: Any, release: Callable[[Any], None]) -> None:
        self.launch_stream = self._stream = stream
        """Where launches must go for now."""
        self._release = release
        # The default stream cannot be captured.
        self._captured = check(cu.cuStreamCreate(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))

    def record(self, work: Callable[[], None]) -> Callable[[], None]:
        """A replay of `work`, or else `work` itself: a fault of its own then shows when it runs."""
        return attempted(partial(self.capture, work, self.instantiated)) or work

    def discard(self) -> None:
        """End the capture that an error or an interrupt has left open, if there is one."""
        if self.launch_stream is self._captured:
            status, graph = self._end()
            if status == SUCCESS:
                cu.cuGraphDestroy(graph)

    def instantiated(self, graph: Any) -> Callable[[], None]:
        return _Recording(graph, self._stream, self._release)

    def capture(self, work: Callable[[], None], use: Callable[[Any], T]) -> T:
        """What `use` makes of a CUDA graph of `work`'s launches, which is destroyed afterwards."""
        try:
            self.launch_stream = self._captured
            if (begun := cu.cuStreamBeginCapture(self._captured, _RELAXED))[0] != SUCCESS:
                self.launch_stream = self._stream
                check(begun)
            work()
            graph = check(self._end())
        finally:
            self.discard()
        try:
            return use(graph)
        finally:
            cu.cuGraphDestroy(graph)

    def _end(self) -> tuple[Any, Any]:
        ended = cu.cuStreamEndCapture(self._captured)
        self.launch_stream = self._stream
        return ended
