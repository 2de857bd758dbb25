"""The GPU as the benchmarks see it."""

import gc
import importlib.metadata
import subprocess
from typing import Any

import tfbridge
from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend

PACKAGES = ("triton", "nvidia-cublas", "nvidia-cudnn-cu13", "jaxlib", "torch")


def backend() -> Any:
    return open_backend(Options(backend="GPU"))


def wait(_: Any = None) -> None:
    device = backend().device
    with device:
        device.synchronize()


def held_bytes() -> int:
    """What tfbridge holds, once garbage and the shared scratch memory are gone."""
    gc.collect()
    device = backend().device
    with device:
        device.drop_scratch()
    return device.held_bytes


def hardware() -> dict[str, str]:
    query = ["nvidia-smi", "--id=0", "--query-gpu=name,driver_version", "--format=csv,noheader"]
    name, driver = subprocess.check_output(query, text=True).strip().split(", ")
    return {"gpu": name, "driver": driver}


def versions() -> dict[str, str]:
    installed = {each.name: each.version for each in importlib.metadata.distributions()}
    return {"tfbridge": tfbridge.__version__} | {
        name: installed[name] for name in PACKAGES if name in installed
    }
