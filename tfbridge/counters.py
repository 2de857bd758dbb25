"""Process-wide counts of the bridge's work."""

import threading
from dataclasses import asdict, dataclass


@dataclass(frozen=True)
class Stats:
    """A snapshot of the counters. Read them as attributes or by name."""

    cluster_runs: int = 0
    cluster_compiles: int = 0
    kernel_compiles: int = 0
    runtime_fallbacks: int = 0
    weight_uploads: int = 0
    bytes_to_device: int = 0
    bytes_to_host: int = 0

    def __getitem__(self, name: str) -> int:
        return int(vars(self)[name])

    def keys(self) -> list[str]:
        return list(vars(self))


_lock = threading.Lock()
_counts = asdict(Stats())


def count(**amounts: int) -> None:
    with _lock:
        for name, amount in amounts.items():
            _counts[name] += amount


def stats() -> Stats:
    """Return a snapshot of the counters."""
    with _lock:
        return Stats(**_counts)
