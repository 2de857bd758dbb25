"""The Grappler plugin: decides which graphs are bridged, and with which options."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence

import tensorflow as tf
from tensorflow.core.framework.graph_pb2 import GraphDef

import tfbridge.bridge.execute.op  # noqa: F401
from tfbridge.bridge import notices
from tfbridge.bridge.cluster import encapsulate
from tfbridge.bridge.cluster.labelling import label_clusters
from tfbridge.bridge.cluster.rewriting import Rewritten, rewrite_graph
from tfbridge.bridge.device import placement
from tfbridge.bridge.execute.kernel import describe
from tfbridge.bridge.graph import scopes
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode
from tfbridge.bridge.graph.nodes import parse_input
from tfbridge.bridge.graph.shapes import InferredShapes, InferShape
from tfbridge.bridge.native import abi_offsets, c_api, keras_jit, names, private, sessions, xla_calls
from tfbridge.bridge.native.gil_patches import release_the_gil_in_waits
from tfbridge.bridge.native.interrupts import interrupts_deferred
from tfbridge.bridge.op_names import REFUSAL
from tfbridge.bridge.state import disabled_by_environment, state
from tfbridge.counters import count
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

placement_listeners: list[Callable[[Rewritten], None]] = []
"""Each is told of every graph that the placement log would show."""

_options_by_thread: dict[int, Options | None] = {}
_loading = threading.Lock()


def prepare(options: Options, resident: bool = False) -> None:
    """Load the plugin, and the device if it is wanted. Raises BackendError now if the backend cannot work."""
    if disabled_by_environment():
        return
    if options.backend is not None or options.device != 0 or os.environ.get("TFBRIDGE_BACKEND"):
        open_backend(options)
    with interrupts_deferred(), _loading:
        _load()
        if resident:
            # Imported late: without it, nothing needs the device's C library.
            from tfbridge.bridge.device.registration import register

            register(options)


@functools.cache
def _load() -> None:
    """A second registration would abort the process."""
    c_api.set_rewriter(_optimize, scopes.PREFIX.encode())
    # TensorFlow's Python wrapper for this call would also undo tf.config.set_visible_devices.
    with c_api.checked_status() as status:
        c_api.load_plugin(os.fsencode(c_api.SHIM_PATH), status)
    release_the_gil_in_waits()
    if lacking := names.missing(names.TRACING_FRAMES):
        notices.warn_once(
            f"TensorFlow {tf.__version__} lacks {lacking}, so tfbridge explains fewer shape errors."
        )
    if not abi_offsets.buffer_offset():
        notices.warn_once(
            f"tfbridge cannot find the buffer in a tensor of TensorFlow {tf.__version__}, "
            "so it may upload a weight more often and free one later."
        )
    # The patches wait for a module of Keras's, and would wait for ever if it had another name.
    if "keras" in sys.modules:
        keras_jit.check()


def mention_skipped_graphs() -> None:
    if c_api.skipped_graphs():
        notices.warn_once(
            "tfbridge left a graph to TensorFlow because another thread would not let go of the GIL. "
            "That is expected while a model is converted to TFLite."
        )


@contextlib.contextmanager
def bridging_this_thread(options: Options | None) -> Iterator[None]:
    """Bridge the graphs that this thread has TensorFlow optimise, or with None leave them alone."""
    thread = threading.get_ident()
    c_api.add_demand(1)
    try:
        _options_by_thread[thread] = options
        yield
    finally:
        _options_by_thread.pop(thread, None)
        c_api.add_demand(-1)


PATCHES_WHILE_ON = (
    # A cluster waits for all its inputs, so a fetch would hang on a feed that a later step is to give.
    sessions.partial_runs_inside(lambda: bridging_this_thread(None)),
    sessions.KEEP_GPUS_HIDDEN,
    xla_calls.ROUTE_THROUGH_GRAPPLER,
)


def bridge_graph(
    graph_def: GraphDef,
    options: Options,
    fetches: Iterable[str],
    feeds: Iterable[str] = (),
    preserve: Iterable[str] = (),
    infer: InferShape | None = None,
) -> GraphDef:
    """Rewrite a graph under the process's switches. Returns the same object if nothing is offloaded."""
    rewritten = rewrite_graph(
        graph_def,
        options,
        fetches=fetches,
        feeds=feeds,
        preserve=preserve,
        disabled_ops=state.ops_left_alone(),
        find_function=private.find_function,
        infer=infer,
    )
    # Grappler comes twice, and the second time there is nothing new to say.
    is_news = rewritten.clusters or (rewritten.fallbacks and not _has_op(graph_def, encapsulate.OP))
    if is_news and state.logs_placement():
        print(rewritten.describe(), file=sys.stderr, flush=True)
    for listener in placement_listeners if is_news else ():
        listener(rewritten)
    for each in rewritten.fallbacks if is_news else ():
        if each.xla_function:
            notices.mention_xla(each.xla_function, each.reason)
    if rewritten.clusters:
        label_clusters(rewritten.graph_def, [cluster.name for cluster in rewritten.clusters])
    return rewritten.graph_def


def _has_op(graph_def: GraphDef, op: str) -> bool:
    return any(node.op == op for node in graph_def.node)


def _is_about_to_run(graph_def: GraphDef) -> bool:
    """Only then is every node placed. Freezing also calls Grappler, and must not get our op back."""
    return all(node.device.startswith("/job:") for node in graph_def.node)


def _is_dataset_function(item: int) -> bool:
    name = abi_offsets.item_id(item)
    function = private.find_function(name) if name else None
    return function is not None and function.attr["_tf_data_function"].b


def _is_broken(graph_def: GraphDef, fetches: Sequence[str]) -> bool:
    """Grappler's own passes can fuse a fetch away or make a cycle. TensorFlow deals with that by itself."""
    try:
        graph = ProtoGraph.of(map(ProtoNode.read, graph_def.node))
        graph.ancestors(parse_input(text).node for text in fetches)
        graph.ordered()
    except ValueError:
        return True
    return False


def _options_for(graph_def: GraphDef, item: int, thread: int) -> Options | None:
    if disabled_by_environment() or not _is_about_to_run(graph_def) or _has_op(graph_def, REFUSAL):
        return None
    if options := scopes.options_of(node.name for node in graph_def.node):
        return options
    options = _options_by_thread.get(thread, state.options)
    return None if options is None or _is_dataset_function(item) else options


def _refusing(graph_def: GraphDef, fetches: Sequence[str], message: str) -> GraphDef:
    """Grappler only logs a plugin's error, so put it into the graph, where it stops any run."""
    names = {parse_input(text).node for text in fetches}
    for node in graph_def.node:
        if node.name in names and node.input:
            node.input.append(f"^{REFUSAL}")
    refusal = graph_def.node.add(name=REFUSAL, op=REFUSAL, device=_host_device(graph_def))
    refusal.attr["message"].s = message.encode(errors="replace")
    return graph_def


def _host_device(graph_def: GraphDef) -> str:
    device = tf.DeviceSpec.from_string(graph_def.node[0].device)
    return device.replace(device_type="CPU", device_index=0).to_string()


def _optimize(serialized: memoryview, item: int, thread: int) -> bytes:
    """The shim calls this for the thread that is in Grappler. No bytes mean no change."""
    graph_def = GraphDef.FromString(serialized.tobytes())
    if not (state.has_device and _is_about_to_run(graph_def) and placement.needs_placing(graph_def)):
        bridged = _bridged(graph_def, item, thread)
        return bridged.SerializeToString() if bridged else b""
    if placement.is_placed(graph_def) or _is_broken(graph_def, []):
        return b""
    placer = placement.Placer(graph_def)
    return placer.place(_bridged(graph_def, item, thread) or graph_def).SerializeToString()


def _bridged(graph_def: GraphDef, item: int, thread: int) -> GraphDef | None:
    options = _options_for(graph_def, item, thread)
    if options is None:
        return None
    state.saw_graph = True
    mention_skipped_graphs()
    fetches, preserve = c_api.node_names(item, "FetchNodes"), c_api.node_names(item, "NodesToPreserve")
    try:
        with contextlib.closing(InferredShapes(item)) as infer:
            bridged = bridge_graph(graph_def, options, fetches, preserve=preserve, infer=infer)
        return None if bridged is graph_def else bridged
    except Exception as error:
        if _is_broken(graph_def, fetches):
            return None
        if options.strict:
            return _refusing(graph_def, fetches, describe(error))
        count(runtime_fallbacks=1)
        notices.warn_once(f"tfbridge cannot rewrite a graph, so TensorFlow runs it. {describe(error)}")
        return None
