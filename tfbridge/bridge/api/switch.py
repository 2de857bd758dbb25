"""The process-wide switches: the plugin on and off, ops to leave alone, and the placement log."""

import atexit
import threading
from collections.abc import Iterable
from typing import Any

from tfbridge.bridge import notices
from tfbridge.bridge.api import plugin
from tfbridge.bridge.native import c_api, handover, xla_calls
from tfbridge.bridge.native.interrupts import interrupts_deferred
from tfbridge.bridge.native.private import context
from tfbridge.bridge.state import parse_op_list, state
from tfbridge.runtime.options import Options
from tfbridge.runtime.resident.homes import resident_by_environment

_lock = threading.RLock()


def _forget_optimized_functions() -> None:
    """A function that has run keeps its graph until TensorFlow's kernel cache is cleared."""
    context.context().clear_kernel_cache()


def switch_to(options: Options | None, resident: bool = False) -> None:
    """Bridge every graph with these options from now on, or with None no longer."""
    if options is not None:
        plugin.prepare(options, resident)
    with interrupts_deferred():
        with _lock:
            previous, state.options = state.options, options
            c_api.add_demand((options is not None) - (previous is not None))
            if options is None:
                state.given, state.configured = {}, {}
                handover.return_gpus()
                for patch in plugin.PATCHES_WHILE_ON:
                    if not (state.has_device and patch is xla_calls.ROUTE_THROUGH_GRAPPLER):
                        patch.undo()
            elif state.is_on():
                for patch in plugin.PATCHES_WHILE_ON:
                    patch.apply()
                handover.take_gpus()
                notices.mention_tensorflow_gpu()
        if options != previous:
            _forget_optimized_functions()


def _switch_on(given: dict[str, Any], configured: dict[str, Any]) -> None:
    options = dict(given)
    resident = options.pop("resident", resident_by_environment())
    if not isinstance(resident, bool):
        raise ValueError(f"The option resident must be True or False, not {resident!r}.")
    takes_all = given.get("strict") or resident or state.has_device
    defaults = {"offload": "all" if takes_all else "profitable"} | configured
    switch_to(Options.parse(options, ["resident"], **defaults), resident)
    state.given, state.configured = given, configured


def configure(**options: Any) -> None:
    """Switch on as ngraph_bridge does, which offloads everything, whether `enable` comes before or after."""
    given = {name: value for name, value in state.given.items() if name not in options}
    _switch_on(given, state.configured | options | {"offload": "all"})


def enable(**options: Any) -> None:
    """Bridge every graph that TensorFlow optimises from now on. A second call replaces the options.

    `offload` is "profitable" by default, unless `strict`, `resident` or `update_config` asks for "all". A
    CUDA build of TensorFlow hands its GPUs over, if it has not run an op yet.

    `resident=True` gives TensorFlow a device for each GPU, where variables and results stay.
    It must come before TensorFlow's first op, and the devices stay until the process ends.

    Raises:
      TypeError, ValueError: An option is unknown or invalid.
      RuntimeError: The backend that was asked for cannot work here, or `resident=True` comes too late.
    """
    _switch_on(options, state.configured)


def disable() -> None:
    """Undo `enable` and its patches. Calls in progress finish on the bridge."""
    _mention_missed_graphs()
    switch_to(None)


def is_enabled() -> bool:
    """Return whether `enable` is in force."""
    return state.is_on()


def is_grappler_enabled() -> bool:
    """Return True: the bridge always works as a Grappler pass."""
    return True


def set_disabled_ops(unsupported_ops: str | Iterable[str]) -> None:
    """Leave these op types to TensorFlow. Takes "Conv2D,MatMul" or a list; "" allows them all again."""
    previous, state.disabled_ops = state.disabled_ops, parse_op_list(unsupported_ops)
    if state.disabled_ops != previous:
        _forget_optimized_functions()


def get_disabled_ops() -> str:
    """Return the op types that are left to TensorFlow, separated by commas."""
    return ",".join(sorted(state.ops_left_alone()))


def start_logging_placement() -> None:
    """Print what is offloaded, and why the rest is not, for each graph rewritten from now on."""
    state.log_placement = True


def stop_logging_placement() -> None:
    """Undo `start_logging_placement`."""
    state.log_placement = False


def is_logging_placement() -> bool:
    """Return whether placement is printed."""
    return state.logs_placement()


@atexit.register
def _mention_missed_graphs() -> None:
    plugin.mention_skipped_graphs()
    if is_enabled() and not state.saw_graph:
        notices.warn_once(
            "tfbridge was enabled, but no graph reached it. It does not see eager code. "
            "Use tf.function, tfbridge.function or Keras's predict."
        )
