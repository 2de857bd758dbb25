"""Records the calls of clusters, so that the very programs that ran a model can be examined."""

import contextlib
import threading
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tfbridge.runtime.executable import Executable, call_listeners
from tfbridge.runtime.state import Variable
from tfbridge.runtime.weights import Weights


@dataclass
class Call:
    """The first call of a cluster with inputs of these types."""

    executable: Executable
    inputs: list[Any]
    """Copies: NumPy arrays, and Variables for state."""
    weights: Weights
    count: int = 0


@contextlib.contextmanager
def recorded_calls() -> Iterator[list[Call]]:
    calls: list[Call] = []
    by_signature: dict[Hashable, Call] = {}
    lock = threading.Lock()

    def record(executable: Executable, inputs: Sequence[Any], weights: Weights) -> None:
        signature = executable, weights.signature, *((x.dtype, x.shape) for x in inputs)
        with lock:
            if signature not in by_signature:
                copies = [x.copy() if isinstance(x, Variable) else np.array(x) for x in inputs]
                by_signature[signature] = Call(executable, copies, weights)
                calls.append(by_signature[signature])
            by_signature[signature].count += 1

    call_listeners.append(record)
    try:
        yield calls
    finally:
        call_listeners.remove(record)


def precision_of(executable: Executable) -> str:
    """What its float32 products round to."""
    if executable.options.precision in ("float16", "bfloat16"):
        return executable.options.precision
    return "tf32" if executable.settings.tf32 and executable.backend.name == "GPU" else "float32"
