"""The patches and private methods of TensorFlow's Session."""

import contextlib
from collections.abc import Callable
from typing import Any

import tensorflow as tf
from tensorflow.core.protobuf.config_pb2 import ConfigProto

from tfbridge.bridge.native import handover
from tfbridge.bridge.native.patches import Patch
from tfbridge.bridge.native.private import BaseSession
from tfbridge.bridge.state import state

Scope = Callable[[], contextlib.AbstractContextManager[None]]


def _hiding_gpus(
    initialize: Any, session: Any, target: Any = "", graph: Any = None, config: Any = None
) -> None:
    """Keeps a hidden GPU from a Session that brings its own config."""
    # The devices behind a target are another process's.
    if state.is_on() and not target and isinstance(config, ConfigProto):
        config = handover.keep_hidden(ConfigProto.FromString(config.SerializeToString()))
    initialize(session, target, graph, config)


KEEP_GPUS_HIDDEN = Patch(BaseSession, "__init__", _hiding_gpus)


def partial_runs_inside(scope: Scope) -> Patch:
    def scoped(set_up: Any, *args: Any, **kwargs: Any) -> Any:
        with scope():
            return set_up(*args, **kwargs)

    return Patch(BaseSession, "partial_run_setup", scoped)


class ScopedSession(tf.compat.v1.Session):
    """Enters `_scope` for the calls in which it optimises its graph for a new set of fetches."""

    # Session's destructor reads these even if the arguments are refused.
    _session, _closed = None, True
    _scope: Scope

    def _call_tf_sessionrun(self, *args: Any, **kwargs: Any) -> Any:
        with self._scope():
            return super()._call_tf_sessionrun(*args, **kwargs)

    def _make_callable_from_options(self, *args: Any, **kwargs: Any) -> Any:
        with self._scope():
            return super()._make_callable_from_options(*args, **kwargs)
