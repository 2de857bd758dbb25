"""Turns the weight tensors of a call into the runtime's Weights: the same objects until a weight changes.

TensorFlow updates a variable in place only if nobody else holds its tensor. We hold it, so every update
moves the variable to a new buffer, and a buffer that we have seen still has the contents that we saw.
"""

import ctypes
import hashlib
import struct
import threading
import weakref
from collections import Counter
from collections.abc import Collection, Sequence

import numpy as np

from tfbridge.bridge.native import abi_offsets, c_api
from tfbridge.ir import Array, DType, Shape
from tfbridge.runtime.weights import Weight, Weights

_RECORD = struct.Struct("3Q")  # The shim's WeightRecord: buffer, data, hash of the shape.

_UNBOUND = b"", Weights()

_Key = tuple[tuple[int, int, int], DType]


def record_of(tensor: int, data: int, shape: Shape) -> bytes:
    """A record like the shim's, for a kernel that the shim does not run."""
    offset = abi_offsets.buffer_offset()
    inner = ctypes.c_uint64.from_address(tensor).value if offset and data else 0
    buffer = ctypes.c_uint64.from_address(inner + offset).value if inner else 0
    return _RECORD.pack(buffer, data, hash(shape) % 2**64)


class _HeldTensor:
    """Our reference to one input of a kernel, which outlives the call."""

    def __init__(self, context: int, index: int) -> None:
        self.handle = handle = ctypes.c_void_p()
        # First, or a Ctrl-C in between would keep the weight for ever. TensorFlow ignores a null handle.
        weakref.finalize(self, c_api.delete_tensor, handle).atexit = False
        with c_api.checked_status() as status:
            c_api.get_input(context, index, ctypes.byref(handle), status)

    def is_sole_owner(self) -> bool:
        # A move may delete the handle that it is given.
        moved = c_api.tensor_maybe_move(self.handle)
        self.handle.value = moved or self.handle.value
        return bool(moved)

    def array(self, dtype: DType) -> Array:
        shape = [c_api.dim(self.handle, axis) for axis in range(c_api.num_dims(self.handle))]
        size = c_api.tensor_byte_size(self.handle)
        if size == 0:
            return np.empty(shape, dtype)
        memory = (ctypes.c_char * size).from_address(c_api.tensor_data(self.handle))
        vars(memory)["owner"] = self
        return np.ndarray(shape, dtype, memoryview(memory).toreadonly())


class _Pin:
    """A held tensor and the Weight that stands for it."""

    def __init__(self, tensor: _HeldTensor, buffer: int, weight: Weight) -> None:
        self.tensor, self.buffer, self.weight = tensor, buffer, weight
        self._references = abi_offsets.reference_count(buffer) if buffer else None

    def is_orphan(self, our_references: int) -> bool:
        """Whether TensorFlow has let go, so that no call can bring this tensor again."""
        if self._references is not None:
            return self._references.value <= our_references
        return self.weight.array.size > 0 and self.tensor.is_sole_owner()


_lock = threading.RLock()
_pins: weakref.WeakValueDictionary[_Key, _Pin] = weakref.WeakValueDictionary()
_constants: weakref.WeakValueDictionary[object, Weight] = weakref.WeakValueDictionary()
_bindings: weakref.WeakSet["WeightBinding"] = weakref.WeakSet()


def _shared_constant(array: Array, tensor: _HeldTensor) -> Weight:
    """Each of a Session's fetch sets has its own copy of every Const, so these are matched by content."""
    content = hashlib.sha256(array.reshape(-1).view(np.uint8).data).digest(), array.dtype, array.shape
    return _constants.setdefault(content, Weight(array, tensor))


def _drop_orphans() -> None:
    pins = dict(_pins)
    ours = Counter(pin.buffer for pin in pins.values())
    if orphans := {key for key, pin in pins.items() if pin.is_orphan(ours[pin.buffer])}:
        for binding in list(_bindings):
            binding.forget(orphans)


class WeightBinding:
    """The weights of one kernel. They live until TensorFlow replaces them or their last kernel is gone."""

    def __init__(self, inputs: Sequence[int], dtypes: Sequence[DType], constants: Collection[int]) -> None:
        self.inputs, self._dtypes, self._constants = inputs, dtypes, frozenset(constants)
        self._pins: dict[_Key, _Pin] = {}
        self._last: tuple[bytes, Weights] = _UNBOUND
        with _lock:
            _bindings.add(self)

    def weights(self, context: int, records: bytes) -> Weights:
        """The Weights of the call in progress, whose tensors the shim has described in `records`."""
        last_records, weights = self._last
        if records == last_records:
            return weights
        with _lock:
            if records != self._last[0]:
                # First, so that a replaced weight leaves the GPU before its successor arrives.
                _drop_orphans()
                keys = zip(_RECORD.iter_unpack(records), self._dtypes)
                self._last = records, Weights(self._pin(context, *entry).weight for entry in enumerate(keys))
            return self._last[1]

    def forget(self, keys: set[_Key]) -> None:
        for key in self._pins.keys() & keys:
            # In this order: once a tensor is dropped, another may take its address.
            self._last = _UNBOUND
            del self._pins[key]

    def _pin(self, context: int, index: int, key: _Key) -> _Pin:
        pin = _pins.get(key)
        if pin is None:
            (buffer, _, _), dtype = key
            tensor = _HeldTensor(context, self.inputs[index])
            array = tensor.array(dtype)
            weight = _shared_constant(array, tensor) if index in self._constants else Weight(array, tensor)
            pin = _pins[key] = _Pin(tensor, buffer, weight)
        self._pins[key] = pin
        return pin
