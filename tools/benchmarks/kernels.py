"""Exports the kernel cases, and races them against the peers."""

from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import tfbridge
from tools.benchmarks import dialects, gpu
from tools.benchmarks.cases import CASES
from tools.benchmarks.timing import Contender, race

PEERS = ("xla", "inductor", "eager", "cudnn")


def bundle_path(directory: Path, name: str) -> Path:
    return directory / "kernels" / f"{name}.safetensors"


def export_case(directory: Path, name: str) -> None:
    import tensorflow as tf

    case, path = CASES[name], bundle_path(directory, name)
    path.parent.mkdir(parents=True, exist_ok=True)
    dialect = dialects.tensorflow_dialect()
    function = tf.function(lambda *inputs: case.function(dialect, *inputs), autograph=False)
    tfbridge.export(function, path, [tf.TensorSpec(shape, case.dtype) for shape in case.shapes])


def _cudnn_attention(q: Any, k: Any, v: Any, mask: Any) -> Any:
    import torch
    from torch.nn.attention import SDPBackend, sdpa_kernel

    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        by_head = (x.transpose(1, 2) for x in (q, k, v))
        return torch.nn.functional.scaled_dot_product_attention(*by_head, mask).transpose(1, 2).flatten(2)


def _peer(peer: str, name: str, inputs: list[Any]) -> Contender:
    import torch

    function = CASES[name].function
    if peer == "xla":
        import jax

        arrays = [jax.numpy.from_dlpack(x) for x in inputs]
        return Contender(
            partial(jax.jit(partial(function, dialects.jax_dialect())), *arrays), jax.block_until_ready
        )
    if peer == "cudnn":
        return Contender(partial(_cudnn_attention, *inputs), lambda _: torch.cuda.synchronize())
    dialect = dialects.torch_dialect()

    def eager(*tensors: Any) -> Any:
        return function(dialect, *tensors).contiguous()

    if peer == "inductor":
        torch.compiler.reset()
    chosen = torch.compile(eager, dynamic=False) if peer == "inductor" else eager
    return Contender(partial(chosen, *inputs), lambda _: torch.cuda.synchronize())


def run_case(directory: Path, name: str, peers: Collection[str]) -> dict[str, Any]:
    """The result is held to the same function in float64 before anything is timed."""
    import torch

    torch.backends.cuda.matmul.allow_tf32 = True
    torch.manual_seed(0)
    case, device = CASES[name], gpu.backend().device
    inputs = [torch.randn(shape, dtype=getattr(torch, case.dtype), device="cuda") for shape in case.shapes]
    model = tfbridge.load(bundle_path(directory, name), backend="GPU", deterministic=True)
    result = torch.from_dlpack(model(*inputs))
    expected = case.function(dialects.torch_dialect(), *(x.double() for x in inputs))
    error = float(torch.linalg.vector_norm(result - expected) / torch.linalg.vector_norm(expected))
    row = {"test": name, "group": case.group, "batch": None, "error": error, "microseconds": {}}
    row["floor"] = round(case.floor(sum(x.nbytes for x in [*inputs, result]), gpu.bytes_per_microsecond()), 1)
    if result.shape != expected.shape or not error <= case.tolerance:
        return row | {"failure": f"the error is {error:.2g}, above {case.tolerance}"}
    del result, expected
    torch.cuda.empty_cache()

    ours = Contender(partial(model, *map(gpu.backend().adopt, inputs)), gpu.wait)
    held = gpu.held_bytes()
    output = ours.call()
    row["temporary_bytes"] = device.held_bytes - held - output.nbytes
    able = [peer for peer in PEERS if peer in peers and (peer != "cudnn" or case.group == "attention")]
    contenders = {"tfbridge": ours} | {peer: _peer(peer, name, inputs) for peer in able}
    return row | {"microseconds": race(contenders)}
