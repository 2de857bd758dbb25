"""Times whole calls, from arrays on the host to arrays on the host."""

import time
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from tfbridge.cli.terminal import counting

WARMING_CALLS = 2
"""The second call with the same buffers records the replay."""
LEAST_CALLS = 3


@dataclass(frozen=True)
class Span:
    start_us: float
    duration_us: float


@dataclass
class Latency:
    name: str
    first_call_us: float | None = None
    calls: int = 0
    p50_us: float | None = None
    p90_us: float | None = None
    p99_us: float | None = None
    rate: float | None = None
    """Elements of the batch per second, at the median."""
    problem: str = ""

    @classmethod
    def of(cls, name: str, first: Span, later: list[Span], batch: int) -> "Latency":
        p50, p90, p99 = np.percentile([span.duration_us for span in later], (50, 90, 99)).tolist()
        return cls(name, first.duration_us, len(later), p50, p90, p99, batch / p50 * 1e6)


def timed(work: Callable[[], object]) -> Span:
    start = time.perf_counter()
    work()
    return Span(start * 1e6, (time.perf_counter() - start) * 1e6)


def time_calls(name: str, work: Callable[[], object], most_calls: int, most_seconds: float) -> list[Span]:
    for _ in range(WARMING_CALLS):
        work()
    spans: list[Span] = []
    deadline = time.perf_counter() + most_seconds
    for _ in counting(f"Timing {name}", most_calls):
        spans.append(timed(work))
        if len(spans) >= LEAST_CALLS and time.perf_counter() > deadline:
            break
    return spans
