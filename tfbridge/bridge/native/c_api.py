"""TensorFlow's C API and our shim, through ctypes."""

import atexit
import contextlib
import ctypes
import os
from collections.abc import Iterator
from ctypes import POINTER, c_bool, c_char_p, c_int, c_int64, c_size_t, c_void_p, py_object
from pathlib import Path
from typing import Any

import tensorflow as tf

from tfbridge.errors import BridgeError

SHIM_PATH = Path(__file__).parent / "shim" / "libtfbridge.abi3.so"
if not SHIM_PATH.exists():
    raise ImportError(f"{SHIM_PATH} is not built. Install tfbridge with pip, as in `pip install -e .`.")

_TENSORFLOW_PATH = str(Path(tf.sysconfig.get_lib()) / "libtensorflow_cc.so.2")

# A call through a PyDLL keeps the GIL, which is cheaper. One that may wait goes through a CDLL.
_tensorflow, _tensorflow_slow = ctypes.PyDLL(_TENSORFLOW_PATH), ctypes.CDLL(_TENSORFLOW_PATH)
_shim, _shim_slow = ctypes.PyDLL(str(SHIM_PATH)), ctypes.CDLL(str(SHIM_PATH))

Pointer = c_void_p


class TFBuffer(ctypes.Structure):
    _fields_ = [("data", Pointer), ("length", c_size_t), ("deallocate", Pointer)]


class TFOutput(ctypes.Structure):
    _fields_ = [("operation", Pointer), ("index", c_int)]


class OriginalSession(ctypes.Structure):
    """The shim's record of a session that runs a cluster's original nodes."""

    _fields_ = [
        ("session", Pointer),
        ("feeds", POINTER(TFOutput)),
        ("fetches", POINTER(TFOutput)),
        ("targets", POINTER(Pointer)),
        ("target_count", c_int),
    ]


def _declare(library: ctypes.CDLL, name: str, result: Any, *arguments: Any) -> Any:
    function = library[name]
    function.restype, function.argtypes = result, arguments
    return function


def _quick(name: str, result: Any, *arguments: Any) -> Any:
    return _declare(_tensorflow, f"TF_{name}", result, *arguments)


def _slow(name: str, result: Any, *arguments: Any) -> Any:
    return _declare(_tensorflow_slow, f"TF_{name}", result, *arguments)


new_status = _quick("NewStatus", Pointer)
delete_status = _quick("DeleteStatus", None, Pointer)
get_code = _quick("GetCode", c_int, Pointer)
get_message = _quick("Message", c_char_p, Pointer)
_set_status = _quick("SetStatus", None, Pointer, c_int, c_char_p)
new_buffer = _quick("NewBuffer", POINTER(TFBuffer))
_delete_buffer = _quick("DeleteBuffer", None, Pointer)

allocate_tensor = _quick("AllocateTensor", Pointer, c_int, Pointer, c_int, c_size_t)
delete_tensor = _quick("DeleteTensor", None, Pointer)
tensor_data = _quick("TensorData", Pointer, Pointer)
tensor_byte_size = _quick("TensorByteSize", c_size_t, Pointer)
tensor_maybe_move = _quick("TensorMaybeMove", Pointer, Pointer)
num_dims = _quick("NumDims", c_int, Pointer)
dim = _quick("Dim", c_int64, Pointer, c_int)

new_op = _quick("NewOpDefinitionBuilder", Pointer, c_char_p)
add_attr = _quick("OpDefinitionBuilderAddAttr", None, Pointer, c_char_p)
add_input = _quick("OpDefinitionBuilderAddInput", None, Pointer, c_char_p)
add_output = _quick("OpDefinitionBuilderAddOutput", None, Pointer, c_char_p)
set_stateful = _quick("OpDefinitionBuilderSetIsStateful", None, Pointer, c_bool)
set_shape_function = _quick("OpDefinitionBuilderSetShapeInferenceFunction", None, Pointer, Pointer)
unknown_shapes = _tensorflow["TF_ShapeInferenceContextSetUnknownShape"]
register_op = _slow("RegisterOpDefinition", None, Pointer, Pointer)
new_kernel = _quick("NewKernelBuilder", Pointer, c_char_p, c_char_p, Pointer, Pointer, Pointer)
register_kernel = _slow("RegisterKernelBuilder", None, c_char_p, Pointer, Pointer)
get_node_def = _quick("OpKernelConstruction_GetNodeDef", POINTER(TFBuffer), Pointer, Pointer)
get_input = _quick("GetInput", None, Pointer, c_int, Pointer, Pointer)

load_plugin = _slow("LoadPluggableDeviceLibrary", Pointer, c_char_p, Pointer)

clear_caches = _declare(_tensorflow_slow, "TFE_ContextClearCaches", None, Pointer)
capsule_name = _declare(ctypes.pythonapi, "PyCapsule_GetName", c_char_p, py_object)
capsule_pointer = _declare(ctypes.pythonapi, "PyCapsule_GetPointer", Pointer, py_object, c_char_p)

new_properties = _slow("NewGraphProperties", Pointer, Pointer)
delete_properties = _quick("DeleteGraphProperties", None, Pointer)
infer_statically = _slow("InferStatically", None, Pointer, *[c_bool] * 4, Pointer)
count_output_properties = _quick("GetOutputPropertiesListSize", None, Pointer, c_char_p, Pointer, Pointer)
get_output_properties = _quick("GetOutputPropertiesList", None, Pointer, c_char_p, Pointer, c_int, Pointer)

new_graph = _quick("NewGraph", Pointer)
delete_graph = _quick("DeleteGraph", None, Pointer)
new_import_options = _quick("NewImportGraphDefOptions", Pointer)
delete_import_options = _quick("DeleteImportGraphDefOptions", None, Pointer)
import_graph_def = _slow("GraphImportGraphDef", None, Pointer, Pointer, Pointer, Pointer)
operation_by_name = _quick("GraphOperationByName", Pointer, Pointer, c_char_p)
new_session_options = _quick("NewSessionOptions", Pointer)
delete_session_options = _quick("DeleteSessionOptions", None, Pointer)
set_config = _quick("SetConfig", None, Pointer, c_char_p, c_size_t, Pointer)
new_session = _slow("NewSession", Pointer, Pointer, Pointer, Pointer)
delete_session = _slow("DeleteSession", None, Pointer, Pointer)

set_rewriter = _declare(_shim, "tfb_set_rewriter", None, py_object, c_char_p)
add_demand = _declare(_shim, "tfb_add_demand", None, c_int)
skipped_graphs = _declare(_shim, "tfb_skipped_graphs", c_int)
set_kernel_factory = _declare(_shim, "tfb_set_kernel_factory", None, py_object, c_size_t)
run_original = _declare(_shim_slow, "tfb_run_original", None, Pointer, Pointer, Pointer)
KERNEL_CALLBACKS = _shim["tfb_create"], _shim["tfb_compute"], _shim["tfb_delete"]


@contextlib.contextmanager
def checked_status() -> Iterator[int]:
    """A TF_Status that is raised as a BridgeError if the block leaves it failed."""
    status = new_status()
    try:
        yield status
        if get_code(status):
            raise BridgeError(get_message(status).decode(errors="replace"))
    finally:
        delete_status(status)


def set_status(status: int, code: int, message: str) -> None:
    _set_status(status, code, message.encode(errors="replace").replace(b"\0", b"\\0"))


def take_bytes(buffer: Any) -> bytes:
    """The contents of a TF_Buffer, which is deleted."""
    content = ctypes.string_at(buffer.contents.data, buffer.contents.length)
    _delete_buffer(buffer)
    return content


def node_names(item: int, kind: str) -> list[str]:
    """A Grappler item's "FetchNodes" or "NodesToPreserve"."""
    measure = _quick(f"Get{kind}ListSize", None, *[Pointer] * 4)
    fill = _quick(f"Get{kind}List", None, Pointer, Pointer, Pointer, c_int, Pointer, c_size_t, Pointer)
    count, size = c_int(), c_size_t()
    with checked_status() as status:
        measure(item, ctypes.byref(count), ctypes.byref(size), status)
        starts, lengths = (Pointer * count.value)(), (c_size_t * count.value)()
        storage = ctypes.create_string_buffer(size.value + 1)
        fill(item, starts, lengths, count, storage, size, status)
    return [ctypes.string_at(start, length).decode() for start, length in zip(starts, lengths)]


class _Closer:
    """Keeps TensorFlow's threads out of Python from the moment that it is dropped."""

    def __del__(self) -> None:
        _declare(_shim_slow, "tfb_close", None)()


if _missing := _declare(_shim, "tfb_bind", c_char_p, Pointer)(_tensorflow._handle):
    raise ImportError(f"TensorFlow {tf.__version__} lacks {os.fsdecode(_missing)}, which tfbridge needs.")

# atexit drops its arguments after the last handler has run, so every handler may still use the bridge.
atexit.register(id, _Closer())
