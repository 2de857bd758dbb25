"""Gets machine code for generated source: from the disk cache, or from builders that work in parallel."""

import contextlib
import os
import threading
from collections.abc import Iterable
from multiprocessing.connection import Connection
from queue import Empty, SimpleQueue

from tfbridge.backends import background
from tfbridge.backends.gpu.codegen.builders import Builders
from tfbridge.backends.gpu.disk_cache import DiskCache
from tfbridge.backends.gpu.kernel_ir.code import Binary, Code
from tfbridge.backends.gpu.versions import toolchain
from tfbridge.counters import count
from tfbridge.errors import BackendError

MOST_BUILDERS = 32
IDLE_SECONDS = 30
"""After so long without work, a builder ends."""
ATTEMPTS = 2
"""A builder may have been killed while it was idle."""
POLL_SECONDS = 0.05


class Compilation:
    """One kernel on its way to machine code for a compute capability such as 90.

    With `as_ptx`, it is code that the driver translates for any later chip.
    """

    def __init__(self, code: Code, architecture: int, disk: DiskCache | None, as_ptx: bool) -> None:
        self.request, self._disk = (code, architecture, as_ptx), disk
        self.taken, self._unfinished = threading.Lock(), threading.Lock()
        self._unfinished.acquire()
        self._queued: set[bool] = set()
        stored = disk and disk.get("binary", toolchain(), self.request)
        self._outcome: Binary | str | None = Binary.from_bytes(stored) if stored else None

    def begin(self) -> None:
        """One that tuning has queued moves to the front once anybody else needs it."""
        urgent = not background.is_tuning()
        if self._outcome is None and urgent not in self._queued:
            _crews.of(urgent).take(self)
            self._queued.add(urgent)

    def result(self) -> Binary | BackendError:
        self.begin()
        while self._outcome is None:
            if self._unfinished.acquire(timeout=POLL_SECONDS):
                self._unfinished.release()
            background.note_waiting()
        return BackendError(self._outcome) if isinstance(self._outcome, str) else self._outcome

    def finish(self, outcome: Binary | str) -> None:
        try:
            if isinstance(outcome, Binary):
                count(kernel_compiles=1)
                if self._disk:
                    self._disk.put("binary", toolchain(), self.request, data=outcome.to_bytes())
        finally:
            self._outcome = outcome
            self._unfinished.release()


class _Crew:
    """Threads that each hand compilations to a builder of their own."""

    def __init__(self, builders: Builders, urgent: bool) -> None:
        self._builders, self._urgent = builders, urgent
        self._queue: SimpleQueue[Compilation | None] = SimpleQueue()
        self._size = min(len(os.sched_getaffinity(0)), MOST_BUILDERS)
        for _ in range(self._size):
            threading.Thread(target=self._serve, name="tfbridge-compile", daemon=True).start()

    def take(self, compilation: Compilation) -> None:
        self._queue.put(compilation)

    def get_ready(self) -> None:
        for _ in range(self._size):
            self._queue.put(None)

    def _serve(self) -> None:
        connection: Connection | None = None
        while True:
            try:
                compilation = self._queue.get(timeout=IDLE_SECONDS if connection else None)
            except Empty:
                self._close(connection)
                connection = None
                continue
            if compilation is None:
                with contextlib.suppress(Exception):  # The first compilation will say why.
                    connection = connection or self._builders.connect(self._urgent)
            elif compilation.taken.acquire(blocking=False):
                connection = self._build(compilation, connection)

    def _build(self, compilation: Compilation, connection: Connection | None) -> Connection | None:
        for _ in range(ATTEMPTS):
            try:
                connection = connection or self._builders.connect(self._urgent)
                connection.send(compilation.request)
                outcome = connection.recv()
                break
            except Exception as error:  # Whatever it is, somebody is waiting for an outcome.
                cause = f"({str(error) or 'it ended'}). {self._builders.last_words()}".strip()
                outcome = f"The process that runs Triton gave no answer {cause}"
                self._close(connection)
                connection = None
        compilation.finish(outcome)
        return connection

    def _close(self, connection: Connection | None) -> None:
        if connection:
            self._builders.disconnect(connection)


class _Crews:
    """Tuning has builders of its own, which give way to other processes."""

    def __init__(self) -> None:
        self._builders = Builders()
        self._by_urgency: dict[bool, _Crew] = {}

    def of(self, urgent: bool) -> _Crew:
        crews = self._by_urgency
        return crews.get(urgent) or crews.setdefault(urgent, _Crew(self._builders, urgent))

    def after_fork(self) -> None:
        self._builders.leave_to_parent()
        self._builders, self._by_urgency = Builders(), {}


_crews = _Crews()
os.register_at_fork(after_in_child=_crews.after_fork)


def get_ready() -> None:
    """Start the builders, without waiting for them, because a compile is about to come."""
    _crews.of(urgent=True).get_ready()


def compile_all(
    codes: Iterable[Code], architecture: int, disk: DiskCache | None = None, as_ptx: bool = False
) -> dict[Code, Binary | BackendError]:
    """Each kernel's machine code, or why there is none."""
    compilations = {code: Compilation(code, architecture, disk, as_ptx) for code in dict.fromkeys(codes)}
    for compilation in compilations.values():
        compilation.begin()
    return {code: compilation.result() for code, compilation in compilations.items()}
