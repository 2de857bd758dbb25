"""Something of the driver's or a library's that must end after its last run, and in its GPU's context."""

import weakref
from functools import partial
from typing import Any

from tfbridge.backends.gpu.devices.base import Device


class Lease:
    """Unlike a Loan, it hides its owner from the cycle collector, which would finalise that at once."""

    def __init__(self, device: Device, owner: Any) -> None:
        self.owner = owner
        weakref.finalize(self, device.release, partial(device.keep_until_done, owner)).atexit = False
