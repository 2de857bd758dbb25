"""The names that TensorFlow and Keras do not promise to keep, and the check that they are still there.

"module:a.b" is an attribute. "module:f#x" is a name that the code of the function f uses, which is how an
instance's attribute, a parameter or a local can be checked without a call.
"""

import inspect
import pkgutil
from collections.abc import Mapping, Sequence

Names = Mapping[str, Sequence[str]]

TENSORFLOW: Names = {
    "tensorflow.python.client.session": (
        "BaseSession.__init__#config",
        "BaseSession.__init__#_closed",
        "BaseSession.__init__#_session",
        "BaseSession._call_tf_sessionrun",
        "BaseSession._make_callable_from_options",
        "BaseSession.partial_run_setup",
    ),
    "tensorflow.python.eager.context": (
        "Context.__init__#_initialized",
        "Context.clear_kernel_cache",
        "Context.config",
        "Context.executor",
        "Context.function_call_options",
        "Context.get_function_def",
        "Context.reinitialize_physical_devices",
        "FunctionCallOptions",
        "anonymous_name",
        "context",
        "context_safe",
    ),
    "tensorflow.python.eager.polymorphic_function.atomic_function": (
        "AtomicFunction.__init__#_bound_context",
        "AtomicFunction.cached_definition",
        "AtomicFunction.call_flat",
        "AtomicFunction.function_type",
        "from_function_def",
    ),
    "tensorflow.python.eager.polymorphic_function.polymorphic_function": (
        "Function.__init__#_jit_compile",
        "Function._get_concrete_function_garbage_collected",
    ),
    "tensorflow.python.framework.config": ("is_op_determinism_enabled",),
    "tensorflow.python.framework.kernels": ("get_all_registered_kernels", "get_registered_kernels_for_op"),
    "tensorflow.python.framework.op_def_library": ("value_to_attr_value",),
    "tensorflow.python.framework.op_def_registry": ("get",),
    "tensorflow.python.framework.ops": ("EagerTensor", "uid"),
    "tensorflow.python.pywrap_tfe": ("TFE_ContextClearCaches", "TFE_ToDlpackCapsule"),
    "tensorflow.python.saved_model.save_context": ("in_save_context",),
    "tensorflow.python.util.nest": ("flatten_with_tuple_paths", "is_nested_or_composite"),
    "tensorflow.python.util.tf_decorator": ("make_decorator",),
}
"""The bridge does not start without these."""

DEVICE: Names = {
    "tensorflow.compiler.mlir.lite.python.wrap_converter": ("wrapped_convert",),
    "tensorflow.python.distribute.collective_all_reduce_strategy": (
        "CollectiveAllReduceExtended._initialize_local_devices",
    ),
}
"""The device is not registered without these."""

TRACING_FRAMES: Names = {
    "tensorflow.python.framework.ops": ("_create_c_op#inputs", "_create_c_op#node_def"),
    "tensorflow.python.ops.math_ops": ("matmul#a_shape",),
    "tensorflow.python.ops.special_math_ops": ("_einsum_v2#equation",),
}
"""Without these, a shape error keeps TensorFlow's text."""

KERAS: Names = {
    "keras.src.backend.config": ("backend",),
    "keras.src.models.model": (
        "Model._resolve_auto_jit_compile",
        "Model.compile#jit_compile",
        "Model.compile_from_config",
        "Model.jit_compile.fget#_jit_compile",
        "Model.make_predict_function#force",
        "Model.make_test_function#force",
        "Model.make_train_function#force",
    ),
    "keras.src.ops.function": ("Function.__init__#_inputs_struct",),
}
"""Without these, Keras is not patched."""


def missing(names: Names) -> str:
    """Those that are gone, for a message. Empty if none is."""
    spelled = (f"{module}:{name}" for module, inside in names.items() for name in inside)
    return ", ".join(_readable(name) for name in spelled if not _exists(name))


def _exists(name: str) -> bool:
    path, _, used = name.partition("#")
    try:
        found = pkgutil.resolve_name(path)
    except (ImportError, AttributeError):
        return False
    if not used:
        return True
    function = inspect.unwrap(found)
    # Another library's patch hides the stock code.
    if not inspect.isfunction(function) or function.__module__.split(".")[0] != path.split(".")[0]:
        return True
    code = function.__code__
    return used in code.co_names + code.co_varnames + code.co_cellvars


def _readable(name: str) -> str:
    path, _, used = name.replace(":", ".").partition("#")
    return f"{used} in {path}" if used else path
