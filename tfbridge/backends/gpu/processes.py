"""Starts another Python that imports what this one does, and never the program's own main module."""

import sys
from collections.abc import Callable
from pathlib import Path

from tfbridge.backends.gpu.versions import PACKAGE


def command_for(function: Callable[[], None]) -> list[str]:
    module = function.__module__
    main = f"import sys; sys.path[:] = sys.argv[1:]; import {module}; {module}.{function.__name__}()"
    return [python_program(), "-c", main, *map(str, sys.path), str(PACKAGE.parent)]


def python_program() -> str:
    """Where Python is embedded in a server, `sys.executable` is that server."""
    if Path(sys.executable or "").name.startswith("python"):
        return sys.executable
    return str(Path(sys.base_exec_prefix, "bin", "python{}.{}".format(*sys.version_info)))
