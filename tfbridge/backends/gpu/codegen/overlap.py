"""The first statement of every generated kernel, on chips that can overlap launches and on those that cannot."""

import triton
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def await_previous() -> None:
    """Wait for the kernel before this one, and let the next one's blocks take their places."""
    gdc_wait()
    gdc_launch_dependents()


@triton.jit
def nothing() -> None:
    pass
