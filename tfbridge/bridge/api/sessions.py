"""The ways in for Sessions and GraphDefs."""

import functools
from collections.abc import Iterable
from typing import Any

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef
from tensorflow.core.protobuf.config_pb2 import ConfigProto
from tensorflow.core.protobuf.rewriter_config_pb2 import RewriterConfig

from tfbridge.bridge import notices
from tfbridge.bridge.api import plugin
from tfbridge.bridge.api.switch import configure
from tfbridge.bridge.graph.nodes import parse_input
from tfbridge.bridge.native import handover
from tfbridge.bridge.native.private import context
from tfbridge.bridge.native.sessions import ScopedSession
from tfbridge.bridge.state import disabled_by_environment
from tfbridge.runtime.options import Options


def _check_config(config: object) -> None:
    if not isinstance(config, ConfigProto):
        raise TypeError(f"config must be a tf.compat.v1.ConfigProto, not {type(config).__name__}.")
    if config.graph_options.rewrite_options.disable_meta_optimizer:
        raise ValueError("tfbridge is a Grappler pass, so it cannot work with disable_meta_optimizer set.")


def _admit_plugin(config: ConfigProto) -> ConfigProto:
    rewriter = config.graph_options.rewrite_options
    rewriter.use_plugin_optimizers = RewriterConfig.ON
    rewriter.min_graph_nodes = -1
    return handover.keep_hidden(config)


def update_config(
    config: ConfigProto, backend_name: str | None = None, device_id: int | str | None = None
) -> ConfigProto:
    """Prepare a Session's config for the bridge, in place, and return it.

    Grappler does not show a plugin the config, so this enables the bridge for the whole process.
    `tfbridge.Session` bridges one session only.
    """
    _check_config(config)
    changes: dict[str, Any] = {}
    if backend_name is not None:
        changes["backend"] = backend_name
    if device_id not in (None, ""):
        changes["device"] = (
            int(device_id) if isinstance(device_id, str) and device_id.isdecimal() else device_id
        )
    configure(**changes)
    return _admit_plugin(config)


class Session(ScopedSession):
    """A `tf.compat.v1.Session` whose graphs are bridged, whether or not the plugin is enabled."""

    def __init__(
        self,
        target: str = "",
        graph: tf.Graph | None = None,
        config: ConfigProto | None = None,
        **options: Any,
    ) -> None:
        parsed = Options.parse(options)
        self._scope = functools.partial(plugin.bridging_this_thread, parsed)
        config = context.context().config if config is None else config
        _check_config(config)
        plugin.prepare(parsed)
        notices.mention_tensorflow_gpu()
        super().__init__(target, graph, _admit_plugin(ConfigProto.FromString(config.SerializeToString())))


def _names(graph_def: GraphDef, role: str, given: Any) -> list[str]:
    """Names for one or several names, tensors or operations."""
    several = isinstance(given, Iterable) and not isinstance(given, str | tf.Tensor)
    names = [each if isinstance(each, str) else each.name for each in (given if several else [given])]
    known = {node.name for node in graph_def.node}
    for name in names:
        if parse_input(name).node not in known:
            raise ValueError(f"The {role} {name!r} is not in the graph.")
    return names


def rewrite(graph_def: GraphDef, outputs: Any, inputs: Any = (), **options: Any) -> GraphDef:
    """Return a copy of a graph in which each cluster is one encapsulate op.

    It runs in any process that has imported tfbridge, with the plugin off.

    Args:
      graph_def: It is not changed.
      outputs: The nodes or tensors to be fetched.
      inputs: Those to be fed. Placeholders need not be named.
      **options: They are stored in the graph.
    """
    parsed = Options.parse(options)
    if not isinstance(graph_def, GraphDef):
        raise TypeError(
            f"rewrite takes a GraphDef, such as graph.as_graph_def(), not {type(graph_def).__name__}."
        )
    fetches, feeds = _names(graph_def, "output", outputs), _names(graph_def, "input", inputs)
    if not fetches:
        raise ValueError("rewrite needs at least one output.")
    plugin.prepare(parsed)
    notices.mention_tensorflow_gpu()
    result = (
        graph_def if disabled_by_environment() else plugin.bridge_graph(graph_def, parsed, fetches, feeds)
    )
    if result is graph_def:
        result = GraphDef()
        result.CopyFrom(graph_def)
    return result
