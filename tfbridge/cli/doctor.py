"""Check the versions, the GPU and the libraries, and give the cure for whatever is missing.

Usage: tfbridge doctor [--require_gpu]

Each part is tried with a small computation. The exit code is 1 if a part is broken. A part that is
only missing, such as the GPU on a laptop, does not count unless --require_gpu is passed.

Examples:
  tfbridge doctor
  tfbridge doctor --require_gpu --json
"""

import importlib.metadata
import importlib.util
import os
import platform
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from absl import flags

import tfbridge
from tfbridge.backends.gpu.devices.cuda import libraries
from tfbridge.backends.gpu.disk_cache import cache_folder
from tfbridge.cli.command import Result, define_options, expect_arguments, one_line, read_options
from tfbridge.cli.stock import has_tensorflow, require_tensorflow
from tfbridge.cli.terminal import format_bytes, say, table, working
from tfbridge.cli.warm import cache_works
from tfbridge.errors import BackendError
from tfbridge.ir.types import F32
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend
from tfbridge.translate import Port, Ref, Subgraph, TFNode

OK, MISSING, BROKEN = "ok", "missing", "broken"
OLDEST_TENSORFLOW = (2, 19)
_CUDA_EXTRA = "In tfbridge's checkout, run: pip install '.[cuda]'"
_CUDNN, _OTHER_CUDNN = "nvidia-cudnn-cu13", "nvidia-cudnn-cu12"
_GPU_PACKAGES = {
    "Triton": ("triton", "triton"),
    "CUDA bindings": ("cuda.bindings", "cuda-bindings"),
    "nvmath-python": ("nvmath", "nvmath-python"),
    "cuDNN frontend": ("cudnn", "nvidia-cudnn-frontend"),
}


class _MissingError(Exception):
    """What is missing, and the cure."""


@dataclass
class Finding:
    name: str
    status: str
    detail: str
    cure: str = ""


@dataclass
class Diagnosis(Result):
    checks: list[Finding]
    environment: dict[str, str]
    gpu_works: bool
    passed: bool

    @property
    def exit_code(self) -> int:
        return int(not self.passed)

    def show(self) -> None:
        table(("", "", ""), [(check.status, check.name, check.detail) for check in self.checks], indent=0)
        for name, value in self.environment.items():
            say(f"{name}={value}")
        cured: dict[str, list[str]] = {}
        for check in self.checks:
            if check.cure:
                cured.setdefault(check.cure, []).append(check.name)
        say("".join(f"\n{', '.join(parts)}: {cure}" for cure, parts in cured.items()))
        say("The GPU backend works." if self.gpu_works else "The GPU backend is not ready here.")


def define_flags(values: flags.FlagValues) -> None:
    flags.DEFINE_bool("require_gpu", False, "Fail unless the GPU backend works.", flag_values=values)
    define_options(values, "device")


def execute(arguments: Sequence[str], values: flags.FlagValues) -> Diagnosis:
    expect_arguments(arguments)
    options = Options(backend="GPU", **read_options(values))
    system = f"Python {platform.python_version()}, NumPy {np.__version__}, {platform.machine()}"
    checks = [Finding("tfbridge", OK, f"{tfbridge.__version__}, {system}")]
    checks.append(_check("TensorFlow", _tensorflow, "Run: pip install --force-reinstall tensorflow"))
    if checks[-1].status == OK:
        checks.append(_check("Plugin", _plugin, "Install tfbridge again, with a C compiler on PATH."))
    gpu = [_check(name, partial(_package, *names), _CUDA_EXTRA) for name, names in _GPU_PACKAGES.items()]
    gpu.append(_check("cuDNN wheel", _cudnn_wheel, _one_cudnn()))
    gpu.append(_check("GPU", partial(_gpu, options), "Check that nvidia-smi shows the GPU."))
    if gpu[-1].status == OK:
        gpu.append(_check("cuBLASLt", partial(_library, options, "blas"), _CUDA_EXTRA))
        gpu.append(_check("cuDNN", partial(_library, options, "dnn"), _CUDA_EXTRA))
        gpu.append(_check("cuFFT", partial(_library, options, "fft"), _CUDA_EXTRA))
        gpu.append(_check("cuSOLVER", partial(_library, options, "solver"), _CUDA_EXTRA))
        gpu.append(
            _check(
                "Kernels", partial(_kernels, options), f"Check that the GPU has free memory. {_CUDA_EXTRA}"
            )
        )
    checks += [*gpu, _check("Disk cache", _cache, "")]
    gpu_works = all(check.status == OK for check in gpu)
    passed = all(check.status != BROKEN for check in checks) and (gpu_works or not values.require_gpu)
    environment = {name: value for name, value in sorted(os.environ.items()) if name.startswith("TFBRIDGE_")}
    return Diagnosis(checks, environment, gpu_works, passed)


def _check(name: str, examine: Callable[[], str], cure: str) -> Finding:
    """`cure` is for a part that is there and fails, in whatever way."""
    try:
        with working(f"Checking {name}", logged=False):
            return Finding(name, OK, examine())
    except _MissingError as missing:
        return Finding(name, MISSING, *missing.args)
    except Exception as error:
        return Finding(name, BROKEN, one_line(error), cure)


def _tensorflow() -> str:
    if not has_tensorflow():
        raise _MissingError(
            "not installed, so only bundles can run", "For other models, run: pip install tensorflow"
        )
    version = require_tensorflow("The plugin").__version__
    if tuple(map(int, version.split(".")[:2])) < OLDEST_TENSORFLOW:
        raise _MissingError(f"{version} is too old", "Run: pip install --upgrade tensorflow")
    return str(version)


def _plugin() -> str:
    import tensorflow as tf

    from tfbridge.bridge.state import disabled_by_environment

    if disabled_by_environment():
        raise _MissingError("switched off", "Unset TFBRIDGE_DISABLE.")
    runs = tfbridge.stats().cluster_runs
    square = tfbridge.function(tf.function(lambda x: x @ x, autograph=False), backend="CPU", strict=True)
    result = square(tf.ones([2, 2])).numpy()
    if tfbridge.stats().cluster_runs == runs or (result != 2).any():
        raise RuntimeError("a product did not run on the bridge, or came out wrong")
    return "it loads, and runs a graph"


def _package(module: str, distribution: str) -> str:
    if not all(importlib.util.find_spec(name) for name in dict.fromkeys([module.partition(".")[0], module])):
        raise _MissingError("not installed", _CUDA_EXTRA)
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "of an unknown version"


def _cudnn_wheel() -> str:
    ours, other = map(libraries.installed_version, (_CUDNN, _OTHER_CUDNN))
    if ours and other:
        raise RuntimeError(f"{_OTHER_CUDNN} {other} and {_CUDNN} {ours} have overwritten each other's files")
    if other:
        raise _MissingError(f"{_OTHER_CUDNN} {other} is for CUDA 12", _one_cudnn())
    return f"{_CUDNN} {ours}" if ours else "none, so only a cuDNN of the system's can serve"


def _one_cudnn() -> str:
    """Removing either wheel takes the shared files with it, so the one that stays is installed anew."""
    version = libraries.installed_version(_CUDNN)
    wanted = f"{_CUDNN}=={version}" if version else _CUDNN
    return (
        f"Run: pip uninstall -y {_OTHER_CUDNN} {_CUDNN} && pip install {wanted} "
        "(a TensorFlow that is to use the GPU by itself then needs an environment of its own)"
    )


def _gpu(options: Options) -> str:
    try:
        backend: Any = open_backend(options)
    except BackendError as error:
        cause, _, cure = str(error).partition(". ")
        raise _MissingError(cause, cure) from None
    from cuda.bindings import driver as cu

    from tfbridge.backends.gpu.devices.cuda.driver import check

    device, version = backend.device, check(cu.cuDriverGetVersion())
    with device:
        _, free, total = cu.cuMemGetInfo()
    return (
        f"{device.name}, compute capability {device.capability / 10}, {format_bytes(free)} of "
        f"{format_bytes(total)} free, driver for CUDA {version // 1000}.{version % 1000 // 10}"
    )


def _library(options: Options, name: str) -> str:
    backend: Any = open_backend(options)
    with backend.device:
        return str(getattr(backend.device.libraries, name).started().version())


def _kernels(options: Options) -> str:
    conv = {"strides": (1, 1, 1, 1), "dilations": (1, 1, 1, 1), "padding": "VALID", "explicit_paddings": ()}
    nodes = (
        TFNode("conv", "Conv2D", (Ref("x"), Ref("w")), {"T": F32, "data_format": "NHWC", **conv}),
        TFNode(
            "product", "BatchMatMulV2", (Ref("conv"), Ref("m")), {"T": F32, "adj_x": False, "adj_y": False}
        ),
        TFNode("softmax", "Softmax", (Ref("product"),), {"T": F32}),
    )
    shapes = {"x": (2, 18, 18, 8), "w": (3, 3, 8, 16), "m": (16, 32)}
    subgraph = Subgraph(tuple(Port(name, F32) for name in shapes), nodes, (Ref("softmax"),))
    rng = np.random.default_rng(0)
    inputs = [rng.standard_normal(shape, np.float32) / 4 for shape in shapes.values()]
    (actual,), (expected,) = (Executable(subgraph, o).run(inputs) for o in (options, Options(backend="CPU")))
    if not np.allclose(actual, expected, rtol=1e-4, atol=1e-6):
        raise RuntimeError("a convolution, a product and a softmax came out wrong")
    return "a convolution, a product and a softmax match the CPU backend"


def _cache() -> str:
    if not cache_works():
        cure = "Set TFBRIDGE_CACHE_DIR to a folder that only you can write to."
        raise _MissingError(f"{cache_folder()} cannot be used, so each process compiles afresh", cure)
    return str(cache_folder())
