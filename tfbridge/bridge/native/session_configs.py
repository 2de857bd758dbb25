"""Keeps a hidden GPU from a Session that brings its own config, while the bridge is on."""

import functools
from typing import Any

from tensorflow.core.protobuf.config_pb2 import ConfigProto
from tensorflow.python.client.session import BaseSession

from tfbridge.bridge.native import handover
from tfbridge.bridge.state import state


def keep_gpus_hidden() -> None:
    initialize = BaseSession.__init__

    @functools.wraps(initialize)
    def hiding(session: Any, target: Any = "", graph: Any = None, config: Any = None) -> None:
        # The devices behind a target are another process's.
        if state.is_on() and not target and isinstance(config, ConfigProto):
            config = handover.keep_hidden(ConfigProto.FromString(config.SerializeToString()))
        initialize(session, target, graph, config)

    BaseSession.__init__ = hiding
