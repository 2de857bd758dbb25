"""Processes that run Triton, so that compiles use every core and never hold the caller's GIL.

One process imports Triton, and forks a builder for each socket that it is sent. All end with their sockets,
and so with the process that started them.
"""

import contextlib
import gc
import os
import signal
import socket
import subprocess
import tempfile
import threading
from multiprocessing.connection import Connection

from tfbridge.backends.gpu.kernel_ir.code import Binary, Code
from tfbridge.backends.gpu.processes import command_for
from tfbridge.backends.gpu.target import ASSUMED
from tfbridge.errors import BackendError

NICENESS = 5
"""Of tuning's builders. With much more, a busy machine would never finish it."""
QUOTED_BYTES = 2000

_WARM_UP = Code("def kernel():\n    await_previous()\n", (), 1)


class _Forker:
    def __init__(self) -> None:
        self.socket, theirs = socket.socketpair()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        with theirs:
            # In a session of its own it does not hear Ctrl-C, which the caller may mean to survive.
            self.process = subprocess.Popen(
                command_for(serve),
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
                start_new_session=True,
            )

    def last_words(self) -> str:
        log = self._log.fileno()
        start = max(os.fstat(log).st_size - QUOTED_BYTES, 0)
        return os.pread(log, QUOTED_BYTES, start).decode(errors="replace").strip()

    def close(self) -> None:
        self.socket.close()
        self._log.close()


class Builders:
    """The forking process runs for as long as any connection is open."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._forker: _Forker | None = None
        self._open: set[Connection] = set()

    def connect(self, urgent: bool) -> Connection:
        """To a new builder, which answers a code, an architecture and `as_ptx` with a Binary or a message."""
        ours, theirs = socket.socketpair()
        with self._lock, ours, theirs:
            if self._forker and self._forker.process.poll() is not None:
                self._forker.close()
                self._forker = None
            self._forker = self._forker or _Forker()
            socket.send_fds(self._forker.socket, [bytes([urgent])], [theirs.fileno()])
            ours.setblocking(True)  # Whatever default timeout the program has set.
            self._open.add(connection := Connection(ours.detach()))
        return connection

    def disconnect(self, connection: Connection) -> None:
        with self._lock:
            self._open.remove(connection)
            connection.close()
            if self._forker and not self._open:
                forker, self._forker = self._forker, None
                forker.close()
                forker.process.kill()
                forker.process.wait()

    def last_words(self) -> str:
        with self._lock:
            return self._forker.last_words() if self._forker else ""

    def leave_to_parent(self) -> None:
        """In a forked child, whose copies of the sockets would keep the builders alive."""
        for connection in self._open:
            connection.close()
        if self._forker:
            self._forker.close()


def _answer(code: Code, architecture: int, as_ptx: bool) -> Binary | str:
    try:
        from tfbridge.backends.gpu.codegen.building import build

        return build(code, architecture, as_ptx)
    except BackendError as error:
        return str(error)
    except Exception as error:
        return f"Triton could not compile a kernel: {error}\n{code.text}"


def _build_for(connection: Connection, urgent: bool) -> None:
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    if not urgent:
        os.nice(NICENESS)
    with contextlib.suppress(EOFError, OSError):
        while True:
            connection.send(_answer(*connection.recv()))


def serve() -> None:
    """The forking process's whole life. Its socket is its standard input."""
    gc.disable()
    _answer(_WARM_UP, ASSUMED.architecture, False)  # Triton loads much of itself at the first compile.
    gc.freeze()
    gc.enable()
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    requests = socket.socket(fileno=0)
    requests.setblocking(True)
    while (request := socket.recv_fds(requests, 1, 1))[1]:
        (urgent,), (descriptor,), *_ = request
        if not os.fork():
            try:
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                os.set_blocking(descriptor, True)
                _build_for(Connection(descriptor), bool(urgent))
            finally:
                os._exit(0)
        os.close(descriptor)
