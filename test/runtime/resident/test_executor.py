"""Drives the C callbacks of the device BRIDGE without TensorFlow."""

import ctypes
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from test.support.bridge import counted
from test.support.device_host import EVENT_COMPLETE, Failed, Host, block_of, inside
from test.support.kernels import device_of, held_bytes, on_both_devices
from test.support.numbers import assert_close, draw, f32
from tfbridge.errors import InputError, OutOfMemoryError
from tfbridge.ir import TensorType
from tfbridge.ir.types import BOOL, F32
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.options import Options
from tfbridge.runtime.resident.blocks import Home
from tfbridge.runtime.resident.library import RESOURCE_EXHAUSTED
from tfbridge.runtime.weights import Weights
from tfbridge.translate import Port, Ref, Subgraph, TFNode

X, W = draw([f32[32, 32], f32[32, 32]])
TYPE = TensorType.of(W)


def _held(backend):
    """Once all that waits for the GPU's work has been freed."""
    held_bytes(backend)
    with (device := device_of(backend)):
        device.synchronize()
    return held_bytes(backend)


def _step(backend, **options):
    """w -= x @ w, if `allowed`. It also gives the product."""
    plain = {"T": F32, "transpose_a": False, "transpose_b": False}
    nodes = (
        TFNode("product", "MatMul", (Ref("x"), Ref("w")), plain),
        TFNode("new", "Sub", (Ref("w"), Ref("product")), {"T": F32}),
        TFNode("check", "Assert", (Ref("allowed"),), {"T": (), "summarize": 3, "message": (" [refused]",)}),
    )
    ports = Port("x", F32, None), Port("w", F32, None), Port("allowed", BOOL, None)
    subgraph = Subgraph(ports, nodes, (Ref("product"), Ref("new")), updates={1: "w"})
    executable = Executable(subgraph, Options(backend=backend, **options))

    def run(x, w, allowed=True):
        inputs = [block_of(x).variable(TYPE), block_of(w).writable(TYPE), np.array(allowed)]
        return executable.run(inputs, to_host=False)[0]

    return run


@on_both_devices
def test_the_platform(backend):
    host = Host([Home(backend)] * 2)
    assert (host.platform.name, host.platform.type, host.device_count) == (b"TFBRIDGE", b"BRIDGE", 2)
    staging = host.host_memory_allocate(1000, result=ctypes.c_void_p)
    assert staging % 256 == host.new(1).opaque % 256 == 0
    host.host_memory_deallocate(staging)
    assert host.new(1 << 50).opaque is None


@on_both_devices
@pytest.mark.parametrize("count", [1, 1001, 3 << 20])
def test_copies_are_counted_and_memory_is_given_back(backend, count):
    host, (array,) = Host([Home(backend)]), draw([f32[count]])
    before, expected = _held(backend), array.copy()
    with counted(bytes_to_device=array.nbytes, bytes_to_host=array.nbytes):
        first, second = host.upload(array), host.new(array.nbytes)
        array[:] = 0
        host.memcpy_dtod(host.stream, second, first, array.nbytes)
        host.deallocate(first)
        host.sync_memcpy_dtoh(array.ctypes.data, second, array.nbytes)
    np.testing.assert_array_equal(array, expected)
    assert _held(backend) == before + array.nbytes
    host.deallocate(second)
    host.synchronize_all_activity()
    assert _held(backend) == before


@on_both_devices
def test_parts_of_a_block_and_its_copies_go_their_own_ways(backend):
    host, expected = Host([Home(backend)]), np.arange(2000).astype(np.uint8)
    original, copy = host.upload(expected), host.new(2000)
    host.sync_memcpy_dtod(copy, original, 2000)
    changed = expected.copy()
    host.upload(expected[:7], inside(copy, 3))
    host.memcpy_dtod(host.stream, inside(copy, 300), inside(original, 1001), 500)
    host.mem_zero(host.stream, inside(copy, 1024), 10)
    host.memset(host.stream, inside(copy, 1500), 7, 5)
    host.memset32(host.stream, inside(copy, 1992), 0x04030201, 8)
    changed[3:10], changed[300:800], changed[1024:1034] = expected[:7], expected[1001:1501], 0
    changed[1500:1505], changed[1992:] = 7, [1, 2, 3, 4] * 2
    np.testing.assert_array_equal(host.download(copy, changed), changed)
    np.testing.assert_array_equal(host.download(inside(original, 999), expected[:9]), expected[999:1008])
    np.testing.assert_array_equal(host.download(original, expected), expected)
    with pytest.raises(Failed, match="bytes 1999 to 2001 of a block of 2000"):
        host.upload(expected[:2], inside(copy, 1999))


@on_both_devices
def test_streams_and_events_from_several_threads(backend):
    host, called = Host([Home(backend)]), []

    def round_trip(number):
        stream, event, array = host.handle("create_stream"), host.handle("create_event"), W + number
        memory = host.upload(array)
        host.record_event(host.stream, event)
        host.create_stream_dependency(stream, host.stream)
        host.wait_for_event(stream, event)
        host.block_host_for_event(event)
        assert host.get_event_status(event, result=ctypes.c_int) == EVENT_COMPLETE
        np.testing.assert_array_equal(host.download(memory, array), array)
        host.block_host_until_done(stream)
        host.get_stream_status(stream)
        host.deallocate(memory), host.destroy_event(event), host.destroy_stream(stream)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(round_trip, range(40)))
    callback = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(lambda value, _: called.append(value))
    assert host.host_callback(host.stream, callback, 42, result=ctypes.c_bool) and called == [42]


@on_both_devices
def test_a_cluster_updates_memory_in_place(backend):
    host, step, expected = Host([Home(backend)]), _step(backend), W
    x, w, earlier, product = host.upload(X / 32), host.upload(W), host.new(W.nbytes), host.new(W.nbytes)
    host.memcpy_dtod(host.stream, earlier, w, W.nbytes)
    doubling = TFNode("doubled", "AddV2", (Ref("w"), Ref("w")), {"T": F32})
    reader = Executable(
        Subgraph((), (doubling,), (Ref("doubled"),), (Port("w", F32, None),)), Options(backend)
    )
    addresses = set()
    for _ in range(4):
        with counted(cluster_runs=1, bytes_to_device=1, bytes_to_host=0):
            block_of(product).take(step(x, w))
        assert_close(host.download(product, W), X / 32 @ expected)
        expected = expected - X / 32 @ expected
        assert_close(reader.run([], Weights([variable := block_of(w).variable(TYPE)]))[0], 2 * expected)
        addresses.add(variable.address)
    assert len(addresses) == 1
    with pytest.raises(InputError, match="refused"):
        step(x, w, allowed=False)
    assert_close(host.download(w, W), expected)
    np.testing.assert_array_equal(host.download(earlier, W), W)


@on_both_devices
def test_a_full_gpu_changes_nothing(backend):
    limit = _held(backend) + 2 * W.nbytes + 100
    host = Host([Home(backend, memory_limit=limit)])
    x, w = host.upload(X), host.upload(W)
    with pytest.raises(Failed, match="memory_limit") as failure:
        host.upload(X, w)
    assert failure.value.args[0] == RESOURCE_EXHAUSTED
    with pytest.raises(OutOfMemoryError):
        _step(backend, memory_limit=limit)(x, w)
    np.testing.assert_array_equal(host.download(w, W), W)


@pytest.mark.gpu
def test_a_gpu_that_the_driver_finds_full_recovers(backend="GPU"):
    host, device, hoard = Host([Home(backend)]), device_of(backend), []
    w, large = host.upload(W), np.ones(64 << 20, np.uint8)
    for size in 8 << 30, 1 << 30, 32 << 20:
        with pytest.raises(OutOfMemoryError), device:
            while True:
                hoard.append(device.allocate(size))
    with pytest.raises(Failed, match="out of memory") as failure:
        host.upload(large)
    assert failure.value.args[0] == RESOURCE_EXHAUSTED
    hoard.clear()
    assert host.download(host.upload(large), large).all()
    np.testing.assert_array_equal(host.download(w, W), W)
    with device:
        device._pool.trim()
