"""Arrays in device memory."""

from typing import Any

from tfbridge.backends.gpu.devices import dlpack
from tfbridge.backends.gpu.devices.base import Device, Memory
from tfbridge.ir import Array, DType, Shape, TensorType


class DeviceArray:
    """A contiguous array on a GPU. Other libraries take it with `from_dlpack`; `np.asarray` copies it."""

    __slots__ = ("__weakref__", "_device", "address", "dtype", "owner", "shape")

    def __init__(self, device: Device, address: int, dtype: DType, shape: Shape, owner: object) -> None:
        self._device, self.address, self.dtype, self.shape, self.owner = device, address, dtype, shape, owner

    @classmethod
    def empty(cls, device: Device, type: TensorType) -> "DeviceArray":
        memory = device.allocate(type.nbytes)
        return cls(device, memory.address, type.dtype, type.shape, memory)

    @property
    def nbytes(self) -> int:
        return TensorType.of(self).nbytes

    def lies_on(self, device: Device) -> bool:
        return self._device is device

    def __array__(self, dtype: DType | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("An array on the GPU cannot become a NumPy array without a copy.")
        with self._device:
            (array,) = self._device.read([(self.address, TensorType.of(self))])
        return array if dtype is None else array.astype(dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._device.dlpack_device

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("tfbridge hands its arrays over in place only. Use np.asarray for a host copy.")
        if stream not in (dlpack.NO_STREAM, dlpack.DEFAULT_STREAM):
            with self._device:
                if stream is None:  # TensorFlow takes a bare capsule, and reads it on a stream of its own.
                    self._device.synchronize()
                else:
                    self._device.make_wait(stream)
            if isinstance(self.owner, Memory):
                self.owner.read_elsewhere = True
        return dlpack.describe(self.address, TensorType.of(self), self.__dlpack_device__(), self)

    def __repr__(self) -> str:
        return f"<tfbridge GPU array {TensorType.of(self)}>"
