"""Times the first calls of a new process. Run as a module, it is that process."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import tfbridge
from tfbridge.runtime.bundle import Bundle
from tools.models import stored


def first_calls(
    directory: Path, name: str, sizes: list[tuple[int, int | None]], cache: Path
) -> dict[str, Any]:
    """Seconds and kernel compiles of the first call at each size."""
    command = [sys.executable, "-m", __spec__.name, str(directory), name, json.dumps(sizes)]
    environment = os.environ | {"TFBRIDGE_CACHE_DIR": str(cache)}
    return json.loads(subprocess.check_output(command, env=environment, cwd=Path(__file__).parents[2]))


def _measure(directory: str, name: str, sizes: list[tuple[int, int | None]]) -> dict[str, Any]:
    contents = stored.load_contents(directory, name)
    start = time.perf_counter()
    model = Bundle(contents, backend="GPU")
    opening = time.perf_counter() - start
    found: dict[str, Any] = {"opening_seconds": round(opening, 3), "seconds": [], "kernel_compiles": []}
    for size in sizes:
        inputs = stored.draw_inputs(directory, name, *size)
        start, compiles = time.perf_counter(), tfbridge.stats().kernel_compiles
        model(*inputs)
        found["seconds"].append(round(time.perf_counter() - start, 3))
        found["kernel_compiles"].append(tfbridge.stats().kernel_compiles - compiles)
    return found


if __name__ == "__main__":
    print(json.dumps(_measure(sys.argv[1], sys.argv[2], json.loads(sys.argv[3]))))
