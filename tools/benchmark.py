"""Times tfbridge beside XLA and PyTorch in one run, and checks every result first.

    python tools/benchmark.py export DIR     where TensorFlow is
    python tools/benchmark.py run DIR        where the GPU, JAX and PyTorch are
    python tools/benchmark.py report JSON    prints a saved run again; `--chart FILE.svg` needs Matplotlib

`run` also times the models that `tools/accuracy.py export` has put in DIR/models.
"""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from absl import app, flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tools.benchmarks import chart, door, gpu, kernels, models, report
from tools.benchmarks.cases import CASES
from tools.models import stored

ONLY = flags.DEFINE_string("only", "", "A regular expression; tests whose 'group/name' lacks it are skipped.")
PEERS = flags.DEFINE_multi_enum("without", [], [*kernels.PEERS, "torch"], "A peer to leave out.")
JSON = flags.DEFINE_string("json", None, "Where to write the results, for tools/compare.py.")
CHART = flags.DEFINE_string("chart", None, "Where `report` draws the speed-ups.")

Test = Callable[[], Iterable[dict[str, Any]]]


def export(directory: Path) -> None:
    for name in CASES:
        kernels.export_case(directory, name)
    door.export(directory)


def _one(run: Callable[..., dict[str, Any]], *arguments: Any) -> Test:
    return lambda: [run(*arguments)]


def _tests(directory: Path) -> Iterator[tuple[str, Test]]:
    peers, folder = {*kernels.PEERS, "torch"} - set(PEERS.value), directory / "models"
    names = stored.stored_names(folder)
    yield "door/door", partial(door.run, directory)
    for name, case in CASES.items():
        yield f"{case.group}/{name}", _one(kernels.run_case, directory, name, peers)
    for work in models.WORKLOADS:
        if work.name in names:
            yield f"model/{work.test}", partial(models.run_workload, folder, work, peers)
            if work.later_sizes:
                yield f"startup/{work.test}", _one(models.time_startup, folder, work)
    for name in names:
        if all(name != work.name for work in models.WORKLOADS):
            yield f"table/{name}", _one(models.run_table_model, folder, name)


def run(directory: Path) -> bool:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    results: dict[str, Any] = {
        "hardware": gpu.hardware(),
        "versions": gpu.versions(),
        "results": [],
        "startup": [],
    }
    for label, test in _tests(directory):
        if re.search(ONLY.value, label):
            print(label, file=sys.stderr, flush=True)
            results["startup" if label.startswith("startup/") else "results"] += test()
            if JSON.value:
                Path(JSON.value).write_text(json.dumps(results, indent=1))
    print(report.markdown(results))
    return all("failure" not in row for row in results["results"])


def main(arguments: list[str]) -> None:
    match arguments[1:]:
        case ["export", directory]:
            export(Path(directory))
        case ["run", directory]:
            sys.exit(0 if run(Path(directory).resolve()) else 1)
        case ["report", path]:
            results = json.loads(Path(path).read_text())
            print(report.markdown(results))
            if CHART.value:
                chart.draw(results, Path(CHART.value))
        case _:
            raise app.UsageError("Give `export DIR`, `run DIR` or `report JSON`.")


if __name__ == "__main__":
    app.run(main)
