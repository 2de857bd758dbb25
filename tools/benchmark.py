"""Times tfbridge beside XLA and PyTorch in one run, and checks every result first.

python tools/benchmark.py export DIR     where TensorFlow is
python tools/benchmark.py run DIR        where the GPU, JAX and PyTorch are
python tools/benchmark.py report JSON    prints a saved run again; `--chart FILE.svg` needs Matplotlib
python tools/benchmark.py sweep --seed N [DIR]
                                         exports where TensorFlow is, and runs where the GPU is
python tools/benchmark.py export-steps DIR   writes the training steps, where TensorFlow is
python tools/benchmark.py train DIR          times them, where the GPU, JAX and PyTorch are
python tools/benchmark.py learn DIR          trains a bundle to sort, and follows TensorFlow's losses
python tools/benchmark.py export-quantized DIR   writes the quantised models, where TensorFlow is
python tools/benchmark.py quantized DIR          times them against half precision, where the GPU is
python tools/benchmark.py export-serving DIR writes the models that take any size, where TensorFlow is
python tools/benchmark.py serving DIR        times requests of random sizes, where the GPU is
python tools/benchmark.py startup DIR        times first calls, where the GPU and JAX are
python tools/benchmark.py export-loops DIR   writes the generating and recurrent models, where TensorFlow is
python tools/benchmark.py loops DIR          times them, where the GPU, JAX and PyTorch are
"""

import importlib.util
import json
import os
import re
import shutil
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from absl import app, flags

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tools.benchmarks import (
    chart,
    door,
    gpu,
    kernels,
    loops,
    models,
    quantized,
    report,
    serving,
    startup,
    workloads,
)
from tools.benchmarks.cases import CASES
from tools.benchmarks.sweep import drawing, exporting, pool, summary
from tools.benchmarks.training import running, trials
from tools.models import catalog, learning, stored, tasks

ONLY = flags.DEFINE_string("only", "", "A regular expression; tests whose 'group/name' lacks it are skipped.")
PEERS = flags.DEFINE_multi_enum("without", [], [*kernels.PEERS, "torch"], "A peer to leave out.")
JSON = flags.DEFINE_string("json", None, "Where to write the results, for tools/compare.py.")
CHART = flags.DEFINE_string("chart", None, "Where `report` draws the speed-ups.")
LAUNCHES = flags.DEFINE_bool(
    "launches", False, "Have `report` and `loops` list where each model's time goes."
)
SEED = flags.DEFINE_integer("seed", 1, "Which cases `sweep` draws.")
WORKERS = flags.DEFINE_integer(
    "workers", 8, "How many processes of `sweep` take turns on the GPU.", lower_bound=1
)
SECONDS = flags.DEFINE_float(
    "seconds",
    None,
    "When `sweep` stops, `train` gives up on a peer that is not ready, and `startup` on tuning.",
)
PEERS_FROM = flags.DEFINE_string(
    "peers-from", None, "An earlier sweep's JSON, whose peers' times are reused."
)
SMALL = flags.DEFINE_bool(
    "small", False, "Take tiny sizes on the CPU, which checks the cases and steps themselves."
)
BACKEND = flags.DEFINE_string("backend", "GPU", "Where `learn` trains.")
TUNE_TOGETHER = flags.DEFINE_bool(
    "tune-together",
    False,
    "Let the peers of several cases autotune at once. Quicker, but they may choose worse.",
)

GENERATED = Path(__file__).resolve().parents[1] / "generated"

Test = Callable[[], Iterable[dict[str, Any]]]


def _is_chosen(label: str) -> bool:
    return re.search(ONLY.value, label) is not None


def _chosen_workloads() -> list[workloads.Workload]:
    return [work for work in workloads.WORKLOADS if _is_chosen(f"model/{work.test}")]


def export(directory: Path) -> None:
    for name, case in CASES.items():
        if _is_chosen(f"{case.group}/{name}"):
            kernels.export_case(directory, name)
    if _is_chosen("door/door"):
        door.export(directory)
    workloads.export(directory / "models", _chosen_workloads())


def _one(run: Callable[..., dict[str, Any]], *arguments: Any) -> Test:
    return lambda: [run(*arguments)]


def _tests(directory: Path, peers: set[str]) -> Iterator[tuple[str, Test]]:
    yield "door/door", partial(door.run, directory)
    for name, case in CASES.items():
        yield f"{case.group}/{name}", _one(kernels.run_case, directory, name, peers)


def run(directory: Path) -> bool:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    results: dict[str, Any] = {"hardware": gpu.hardware(), "versions": gpu.versions(), "results": []}

    def keep(rows: Iterable[dict[str, Any]]) -> None:
        for row in rows:
            results["results"].append(row)
            if JSON.value:
                Path(JSON.value).write_text(json.dumps(results, indent=1))

    peers = {*kernels.PEERS, "torch"} - set(PEERS.value)
    # The models come first, while this process holds none of the GPU's memory.
    works = [work for work in _chosen_workloads() if work.name in stored.stored_names(directory / "models")]
    keep(models.run(directory / "models", works, peers))
    for label, test in _tests(directory, peers):
        if _is_chosen(label):
            print(label, file=sys.stderr, flush=True)
            keep(test())
    print(report.markdown(results))
    return all("failure" not in row for row in results["results"])


def sweep(directory: Path) -> bool:
    cases = [
        case for case in drawing.draw_cases(SEED.value, SMALL.value) if re.search(ONLY.value, case.label)
    ]
    if not cases:
        raise app.UsageError(f"No case of seed {SEED.value} matches --only={ONLY.value}.")
    exports = importlib.util.find_spec("tensorflow") is not None
    if exports:
        exporting.export_missing(directory, cases)
    if not (importlib.util.find_spec("torch") and (SMALL.value or shutil.which("nvidia-smi"))):
        if not exports:
            raise app.UsageError("`sweep` needs TensorFlow to export, or PyTorch and a GPU to run.")
        print(f"Exported to {directory}. To run the cases takes PyTorch and a GPU.")
        return all(exporting.bundle_path(directory, case).exists() for case in cases)

    earlier = json.loads(Path(PEERS_FROM.value).read_text())["results"] if PEERS_FROM.value else []
    peers = () if PEERS_FROM.value else tuple(peer for peer in summary.PEERS if peer not in PEERS.value)
    results: dict[str, Any] = {
        "hardware": {"gpu": "none"} if SMALL.value else gpu.hardware(),
        "versions": gpu.versions(),
        "seed": SEED.value,
        "cases": len(cases),
        "peers_from": PEERS_FROM.value,
        "tuned_together": TUNE_TOGETHER.value,
        "results": [],
    }
    job = pool.Job(directory, SEED.value, SMALL.value, peers, TUNE_TOGETHER.value)
    for row in pool.run(job, cases, WORKERS.value, SECONDS.value):
        results["results"].append(summary.with_earlier_peers(row, earlier, PEERS.value))
        if JSON.value:
            Path(JSON.value).write_text(json.dumps(results))
    print(summary.markdown(results))
    return all("failure" not in row for row in results["results"])


def export_steps(directory: Path) -> None:
    for name in *catalog.TIMED_STEPS, catalog.LEARNING_STEP:
        if _is_chosen(f"step/{name}"):
            tasks.export_step(name, directory, SMALL.value)


def train(directory: Path) -> bool:
    exported = stored.stored_names(directory)
    names = [name for name in catalog.TIMED_STEPS if name in exported and _is_chosen(f"step/{name}")]
    if not names:
        raise app.UsageError(
            f"{directory} holds no step that matches --only={ONLY.value}. Run `export-steps`."
        )
    hardware = {"gpu": "none", "driver": "none"} if SMALL.value else gpu.hardware()
    results: dict[str, Any] = {"hardware": hardware, "versions": gpu.versions(), "results": []}
    results["tuned_together"] = TUNE_TOGETHER.value
    peers = [peer for peer in ("xla", "torch") if peer not in PEERS.value]
    job = trials.Job(directory, SMALL.value, TUNE_TOGETHER.value)
    for row in running.run(job, names, peers, SECONDS.value):
        results["results"].append(row)
        if JSON.value:
            Path(JSON.value).write_text(json.dumps(results, indent=1))
    print(report.markdown(results))
    return all("failure" not in row for row in results["results"])


def time_loops(directory: Path) -> bool:
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    job, rows = loops.Job(directory, {"xla", "torch"} - set(PEERS.value), SMALL.value, LAUNCHES.value), []
    for name in (name for name in loops.TRIALS if _is_chosen(f"loop/{name}")):
        rows.append(row := {"test": name} | loops.TRIALS[name].run(job))
        print(json.dumps(row), flush=True)
        if JSON.value:
            Path(JSON.value).write_text(json.dumps({"versions": gpu.versions(), "results": rows}, indent=1))
    return all("failure" not in row for row in rows)


def learn(directory: Path) -> bool:
    findings = learning.learn(directory, catalog.LEARNING_STEP, BACKEND.value)
    if JSON.value:
        Path(JSON.value).write_text(json.dumps(findings._asdict()))
    print(findings.markdown())
    return not findings.faults()


def time_serving(directory: Path) -> bool:
    setting = {"hardware": None if SMALL.value else gpu.hardware(), "versions": gpu.versions()}
    rows: list[dict[str, Any]] = []
    for rows in serving.run(
        [serving.Job(directory, x, SMALL.value) for x in filter(_is_chosen, serving.LENGTHS)]
    ):
        print("\n".join([serving.HEADING, *map(serving.line, rows)]), end="\n\n", flush=True)
        if JSON.value:
            Path(JSON.value).write_text(json.dumps(setting | {"results": rows}))
    return all("failure" not in row for row in rows)


def time_startup(directory: Path) -> bool:
    jobs = [job for job in startup.jobs_in(directory) if _is_chosen(str(job.folder.relative_to(directory)))]
    jobs = [job._replace(most_tuning_seconds=SECONDS.value) for job in jobs]
    rows: list[dict[str, Any]] = []
    results = {"hardware": gpu.hardware(), "versions": gpu.versions(), "results": rows}
    print(startup.HEADING, flush=True)
    for row in startup.run(jobs, with_xla="xla" not in PEERS.value):
        print(startup.line(row), flush=True)
        rows.append(row)
        if JSON.value:
            Path(JSON.value).write_text(json.dumps(results, indent=1))
    return all("failure" not in row for row in rows)


def export_quantized(directory: Path) -> None:
    for name in filter(_is_chosen, quantized.CONTESTS):
        tasks.forget_earlier_models()
        quantized.export(directory, name)


def time_quantized(directory: Path) -> bool:
    results: dict[str, Any] = {"hardware": gpu.hardware(), "versions": gpu.versions(), "results": []}
    print(quantized.HEADING, flush=True)
    for row in quantized.run_all(directory, list(filter(_is_chosen, quantized.CONTESTS))):
        print(quantized.line(row), flush=True)
        results["results"].append(row)
        if JSON.value:
            Path(JSON.value).write_text(json.dumps(results, indent=1))
    return all("failure" not in row for row in results["results"])


def main(arguments: list[str]) -> None:
    match arguments[1:]:
        case ["export", directory]:
            export(Path(directory))
        case ["run", directory]:
            sys.exit(0 if run(Path(directory).resolve()) else 1)
        case ["sweep", *directory] if len(directory) <= 1:
            sys.exit(0 if sweep(Path(*directory or [GENERATED]).resolve()) else 1)
        case ["export-steps", directory]:
            export_steps(Path(directory))
        case ["train", directory]:
            sys.exit(0 if train(Path(directory).resolve()) else 1)
        case ["export-loops", directory]:
            loops.export(Path(directory), [x for x in loops.TRIALS if _is_chosen(f"loop/{x}")], SMALL.value)
        case ["loops", directory]:
            sys.exit(0 if time_loops(Path(directory).resolve()) else 1)
        case ["learn", directory]:
            sys.exit(0 if learn(Path(directory)) else 1)
        case ["export-serving", directory]:
            serving.export(Path(directory), list(filter(_is_chosen, serving.LENGTHS)))
        case ["serving", directory]:
            sys.exit(0 if time_serving(Path(directory).resolve()) else 1)
        case ["startup", directory]:
            sys.exit(0 if time_startup(Path(directory).resolve()) else 1)
        case ["export-quantized", directory]:
            export_quantized(Path(directory))
        case ["quantized", directory]:
            sys.exit(0 if time_quantized(Path(directory)) else 1)
        case ["report", path]:
            results = json.loads(Path(path).read_text())
            print((summary if "seed" in results else report).markdown(results))
            if LAUNCHES.value:
                print(report.launches(results))
            if CHART.value:
                chart.draw(results, Path(CHART.value))
        case _:
            raise app.UsageError(
                "Give `export DIR`, `run DIR`, `export-steps DIR`, `train DIR`, `learn DIR`, `sweep [DIR]`, "
                "`export-serving DIR`, `serving DIR`, `startup DIR`, "
                "`export-quantized DIR`, `quantized DIR`, `export-loops DIR`, `loops DIR` or `report JSON`."
            )


if __name__ == "__main__":
    app.run(main)
