"""Writes times in Chrome's trace format, which Perfetto opens."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from tfbridge.cli import names
from tfbridge.cli.timing.device_work import ClusterTime
from tfbridge.cli.timing.latency import Span
from tfbridge.files import write_file


def write_trace(path: Path, calls: Mapping[str, Sequence[Span]], clusters: Sequence[ClusterTime]) -> None:
    """A track for each engine's calls, and one for the device's work in a call, laid end to end."""
    origin = min(spans[0].start_us for spans in calls.values())
    tracks: dict[str, list[dict[str, Any]]] = {
        engine: [
            {
                "name": "call" if number else "first call",
                "ts": span.start_us - origin,
                "dur": span.duration_us,
            }
            for number, span in enumerate(spans)
        ]
        for engine, spans in calls.items()
    }
    if clusters:
        clock = calls["tfbridge"][1].start_us - origin
        work = tracks["device work in one call, each part timed alone"] = []
        for event in _device_events(clusters):
            # In whole nanoseconds, as Perfetto keeps them, or a slice could end after the next one starts.
            work.append(event | {"ts": round(clock, 3), "dur": round(event["dur"], 3)})
            clock = work[-1]["ts"] + work[-1]["dur"] + 0.002
    events = [{"ph": "M", "pid": 1, "name": "process_name", "args": {"name": "tfbridge perf"}}]
    for number, (name, slices) in enumerate(tracks.items(), 1):
        events.append({"ph": "M", "pid": 1, "tid": number, "name": "thread_name", "args": {"name": name}})
        events += [{"ph": "X", "pid": 1, "tid": number, **each} for each in slices]
    write_file(path, json.dumps({"traceEvents": events}).encode())


def _device_events(clusters: Sequence[ClusterTime]) -> Iterator[dict[str, Any]]:
    for cluster in clusters:
        yield {
            "name": "copy to device",
            "cat": "copy",
            "dur": cluster.to_device_us,
            "args": {"bytes": cluster.bytes_to_device},
        }
        for kernel in cluster.kernels:
            name = f"{kernel.kind} {names.abridged(kernel.tf_nodes)}"
            yield {"name": name, "cat": "kernel", "dur": kernel.microseconds, "args": vars(kernel)}
        yield {
            "name": "copy to host",
            "cat": "copy",
            "dur": cluster.to_host_us,
            "args": {"bytes": cluster.bytes_to_host},
        }
