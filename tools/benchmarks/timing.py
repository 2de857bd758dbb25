"""Times several contenders in turn, by the host's clock, so that each meets the GPU in the same state."""

import contextlib
import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple


class Pace(NamedTuple):
    rounds: int
    round_seconds: float
    rest_seconds: float
    """Before each round, so that none inherits its predecessor's power throttling."""
    least_calls: int


THOROUGH = Pace(5, 0.03, 0.02, 5)
BRISK = Pace(3, 0.01, 0.002, 2)


class Contender(NamedTuple):
    call: Callable[[], Any]
    wait: Callable[[Any], Any]
    """Returns once the call that gave this result has run."""


def _back_to_back(contender: Contender, calls: int) -> float:
    start = time.perf_counter()
    for _ in range(calls):
        result = contender.call()
    contender.wait(result)
    return (time.perf_counter() - start) / calls


def _latency(contender: Contender, calls: int) -> float:
    return statistics.median(_back_to_back(contender, 1) for _ in range(calls))


def calls_per_round(contender: Contender, pace: Pace) -> int:
    """It warms the contender up, too."""
    _back_to_back(contender, pace.least_calls)
    return min(max(int(pace.round_seconds / _back_to_back(contender, 2)), pace.least_calls), 200)


def time_round(contender: Contender, calls: int, pace: Pace, latency: bool = False) -> float:
    time.sleep(pace.rest_seconds)
    return round((_latency if latency else _back_to_back)(contender, calls) * 1e6, 2)


def race(
    contenders: Mapping[str, Contender], latency: bool = False, pace: Pace = THOROUGH
) -> dict[str, list[float]]:
    """Microseconds a call, in each round. With `latency`, every call is waited for."""
    calls = {name: calls_per_round(contender, pace) for name, contender in contenders.items()}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(pace.rounds):
        for name, contender in contenders.items():
            times[name].append(time_round(contender, calls[name], pace, latency))
    return times


class CompileClock:
    """Runs from its making, but not while it waits for a turn on the GPU."""

    def __init__(self, turn: Callable[[], Any]) -> None:
        self._turn, self._start = turn, time.perf_counter()

    @contextlib.contextmanager
    def alone(self) -> Iterator[None]:
        asked = time.perf_counter()
        with self._turn():
            self._start += time.perf_counter() - asked
            yield

    def seconds(self) -> float:
        return round(time.perf_counter() - self._start, 2)
