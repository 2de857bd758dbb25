"""Shows the plugin an outermost `jit_compile=True` function, which TensorFlow would hand straight to XLA.

While the bridge is on, such a function is called from a small graph of ours. That graph passes Grappler like
any other, and a call that the plugin leaves in it still goes to XLA. With the device BRIDGE this goes on
while the bridge is off, since XLA cannot reach the variables there by itself.
"""

from typing import Any

import tensorflow as tf
from tensorflow.core.framework.function_pb2 import FunctionDef

from tfbridge.bridge.native.patches import Patch
from tfbridge.bridge.native.private import MUST_COMPILE, atomic_function, ops
from tfbridge.bridge.state import state

_LEAST_GRAPH_NODES = 4
"""Grappler skips a graph with fewer."""
_CALLER = "_tfbridge_caller"


def _is_marked(definition: FunctionDef) -> bool:
    return MUST_COMPILE in definition.attr and definition.attr[MUST_COMPILE].b


def must_compile(function: Any) -> bool:
    """Whether this is a tf.function or a concrete function with `jit_compile=True`."""
    if isinstance(function, tf.types.experimental.ConcreteFunction):
        return _is_marked(function.function_def)
    return isinstance(function, tf.types.experimental.PolymorphicFunction) and bool(function._jit_compile)


def _define_caller(callee: FunctionDef) -> FunctionDef:
    caller = FunctionDef(arg_attr=callee.arg_attr, resource_arg_unique_id=callee.resource_arg_unique_id)
    signature = caller.signature
    signature.name, signature.is_stateful = f"tfbridge_caller_{ops.uid()}", True
    call = caller.node_def.add(name="jit_compile", op="StatefulPartitionedCall")
    call.attr["f"].func.name = callee.signature.name
    call.attr[MUST_COMPILE].b = True
    call.attr["Tin"].list.type[:] = [each.type for each in callee.signature.input_arg]
    call.attr["Tout"].list.type[:] = [each.type for each in callee.signature.output_arg]
    for number, argument in enumerate(callee.signature.input_arg):
        signature.input_arg.append(argument)
        signature.input_arg[-1].name = f"argument_{number}"
        call.input.append(f"argument_{number}")
    for number, result in enumerate(callee.signature.output_arg):
        signature.output_arg.append(result)
        signature.output_arg[-1].name = f"result_{number}"
        caller.ret[f"result_{number}"] = f"{call.name}:output:{number}"
    for number in range(_LEAST_GRAPH_NODES - 1 - len(signature.input_arg) - len(signature.output_arg)):
        caller.node_def.add(name=f"padding_{number}", op="NoOp")
    for node in caller.node_def:
        signature.control_output.append(node.name)
        caller.control_ret[node.name] = node.name
    return caller


def _caller_of(function: Any) -> Any:
    """The function to call in this one's place. It lives as long as this one does."""
    if _CALLER not in vars(function):
        definition = function.cached_definition
        vars(function)[_CALLER] = (
            atomic_function.from_function_def(_define_caller(definition), function.function_type)
            if _is_marked(definition)
            else None
        )
    return vars(function)[_CALLER] or function


def _routed(call_flat: Any, function: Any, *args: Any) -> Any:
    if (state.options is not None or state.has_device) and function._bound_context.executing_eagerly():
        caller = _caller_of(function)
        if caller is not function and (state.is_on() or state.has_device):
            function = caller
    return call_flat(function, *args)


ROUTE_THROUGH_GRAPPLER = Patch(atomic_function.AtomicFunction, "call_flat", _routed)
