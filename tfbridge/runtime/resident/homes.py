"""Which backend stands behind each device."""

import contextlib
import os

from tfbridge.backends import gpu
from tfbridge.errors import BackendError
from tfbridge.runtime.options import Options
from tfbridge.runtime.resident.blocks import Home
from tfbridge.runtime.selection import open_backend

MOST_DEVICES = 16


def resident_by_environment() -> bool:
    return os.environ.get("TFBRIDGE_RESIDENT", "").strip().lower() not in ("", "0", "false", "no", "off")


def find_homes(options: Options) -> list[Home]:
    """One for each GPU that the backend can use, the first being the one that `options.device` names."""
    name = open_backend(options).name
    wanted = os.environ.get("TFBRIDGE_RESIDENT_DEVICES") or None
    if wanted is not None and wanted not in map(str, range(1, MOST_DEVICES + 1)):
        raise ValueError(
            f"TFBRIDGE_RESIDENT_DEVICES must be a count from 1 to {MOST_DEVICES}, not {wanted!r}."
        )
    if name != "GPU":
        return [Home(name, 0, options.memory_limit) for _ in range(int(wanted or 1))]
    indices = [options.device]
    for index in range(MOST_DEVICES):
        with contextlib.suppress(BackendError):
            gpu.require_cuda(index)
            indices += [index] if index != options.device else []
    return [Home(name, index, options.memory_limit) for index in indices[: int(wanted or MOST_DEVICES)]]
