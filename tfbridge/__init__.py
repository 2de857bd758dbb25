"""Run TensorFlow graphs on NVIDIA GPUs."""

import contextlib as _contextlib
import importlib as _importlib
import sys as _sys
import typing as _typing

if _typing.TYPE_CHECKING:
    from tfbridge.backends.background import wait_for_tuning
    from tfbridge.bridge.api.export import export
    from tfbridge.bridge.api.function import function
    from tfbridge.bridge.api.sessions import Session, rewrite, update_config
    from tfbridge.bridge.api.switch import (
        disable,
        enable,
        get_disabled_ops,
        is_enabled,
        is_grappler_enabled,
        is_logging_placement,
        set_disabled_ops,
        start_logging_placement,
        stop_logging_placement,
    )
    from tfbridge.bridge.explain.explain import explain
    from tfbridge.counters import stats
    from tfbridge.errors import ShapeError
    from tfbridge.runtime.bundle import load
    from tfbridge.runtime.selection import get_backend, list_backends, set_backend
    from tfbridge.translate import supported_ops

__version__ = "0.1.0"

__all__ = [
    "Session",
    "ShapeError",
    "__version__",
    "disable",
    "enable",
    "explain",
    "export",
    "function",
    "get_backend",
    "get_disabled_ops",
    "is_enabled",
    "is_grappler_enabled",
    "is_logging_placement",
    "list_backends",
    "load",
    "rewrite",
    "set_backend",
    "set_disabled_ops",
    "start_logging_placement",
    "stats",
    "stop_logging_placement",
    "supported_ops",
    "update_config",
    "wait_for_tuning",
]

# A name is imported at its first use, so that a server without TensorFlow can still load a bundle.
_MODULES = {
    "Session": "bridge.api.sessions",
    "ShapeError": "errors",
    "disable": "bridge.api.switch",
    "enable": "bridge.api.switch",
    "explain": "bridge.explain.explain",
    "export": "bridge.api.export",
    "function": "bridge.api.function",
    "get_backend": "runtime.selection",
    "get_disabled_ops": "bridge.api.switch",
    "is_enabled": "bridge.api.switch",
    "is_grappler_enabled": "bridge.api.switch",
    "is_logging_placement": "bridge.api.switch",
    "list_backends": "runtime.selection",
    "load": "runtime.bundle",
    "rewrite": "bridge.api.sessions",
    "set_backend": "runtime.selection",
    "set_disabled_ops": "bridge.api.switch",
    "start_logging_placement": "bridge.api.switch",
    "stats": "counters",
    "stop_logging_placement": "bridge.api.switch",
    "supported_ops": "translate",
    "update_config": "bridge.api.sessions",
    "wait_for_tuning": "backends.background",
}

if not _typing.TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = getattr(_importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
        setattr(_sys.modules[__name__], name, value)
        return value


def __dir__() -> list[str]:
    return list(__all__)


def _register_op(tensorflow: object) -> None:
    # A broken build is reported by the first call that needs it, not by `import tensorflow`.
    with _contextlib.suppress(ImportError, OSError):
        _importlib.import_module(f"{__name__}.bridge.execute.op")


# A rewritten graph must load after a bare `import tfbridge`, whether TensorFlow is imported before or after.
# TensorFlow requires wrapt, so where that is missing there is nothing to wait for.
with _contextlib.suppress(ImportError):
    _importlib.import_module("wrapt").register_post_import_hook(_register_op, "tensorflow")
