"""Times quantised models against tfbridge's own half precision, and holds their results to it first."""

import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from tfbridge.backends.base import Settings
from tfbridge.backends.gpu.execution.profiling import Profile, profile
from tfbridge.runtime.bundle import Bundle, Contents
from tools.benchmarks import gpu
from tools.benchmarks.sweep.turns import Turns
from tools.benchmarks.timing import Contender, race
from tools.models import quantized, stored

Row = dict[str, Any]
GENERATED_TOKENS = 128


class Form(NamedTuple):
    load: Callable[[Path], Contents]
    stored_as: str
    limit: float = 0.0
    """The most that its last output may differ from that of the first form."""


class Contest(NamedTuple):
    size: stored.Size
    forms: Mapping[str, Form]
    """Half precision first."""
    tokens: int = 1
    """How many a call generates. Its time, with the prompt's, is shared among them."""


def _stored(name: str, limit: float = 0.0) -> Form:
    return Form(partial(stored.load_contents, name=name), name, limit)


def _llama(mode: str, limit: float = 0.0) -> Form:
    return Form(partial(quantized.load_llama, mode=mode), f"llama_{mode}", limit)


CONTESTS = {
    "resnet50": Contest(
        stored.Size(64),
        {
            "float16": _stored("resnet50_f16"),
            "int8": Form(partial(quantized.load_in_int8, name="resnet50"), "resnet50", 0.1),
        },
    ),
    "bert_base": Contest(
        stored.Size(64, 384), {"float16": _stored("bert_base_f16"), "float8": _stored("bert_base_f8", 0.2)}
    ),
    "llama_token": Contest(
        stored.Size(1),
        {"bfloat16": _llama("bfloat16"), "int8": _llama("int8", 0.2), "int4": _llama("int4", 0.1)},
        tokens=GENERATED_TOKENS,
    ),
}


def export(directory: Path, name: str) -> None:
    from tools.models import quantized_exporting as exporting

    writers = {"resnet50": exporting.export_resnet, "bert_base": exporting.export_bert}
    writers.get(name, exporting.export_llama)(directory)


def run_all(directory: Path, names: Sequence[str]) -> Iterator[Row]:
    """Each contest compiles in a process of its own, and they take turns on the GPU."""
    with (
        tempfile.NamedTemporaryFile() as lock,
        ProcessPoolExecutor(len(CONTESTS), get_context("spawn")) as pool,
    ):
        for finished in as_completed([pool.submit(run, directory, name, lock.name) for name in names]):
            yield from finished.result()


def run(directory: Path, name: str, lock_path: str) -> list[Row]:
    alone = partial(Turns(lock_path, finish=gpu.wait).take, name)
    (size, forms, tokens), contenders, rows, expected = CONTESTS[name], {}, {}, None
    for label, form in forms.items():
        contenders[label], rows[label], result = _prepared(directory, form, size, alone)
        expected = result if expected is None else expected
        error = float(np.linalg.norm(result - expected) / np.linalg.norm(expected))
        rows[label] |= {"test": f"{name} {size}", "form": label, "error": error}
        print(f"{name} in {label} is ready, with an error of {error:.2g}", file=sys.stderr, flush=True)
        if not error <= form.limit:
            rows[label]["failure"] = f"the error against half precision is {error:.2g}, above {form.limit}"
    with alone():
        times = [float(np.median(each)) / tokens for each in race(contenders).values()]
    return [
        row | {"microseconds": time, "speedup": times[0] / time} for row, time in zip(rows.values(), times)
    ]


def _prepared(
    directory: Path, form: Form, size: stored.Size, alone: Callable[[], Any]
) -> tuple[Contender, Row, np.ndarray]:
    backend, before = gpu.backend(), gpu.held_bytes()
    model, arrays = (
        Bundle(form.load(directory), backend=backend.name),
        stored.draw_inputs(directory, form.stored_as, *size),
    )
    with gpu.first_call(alone):
        compiled = model._executable.compiled(arrays, model._weights)
    with alone():
        inputs = [backend.upload(x, Settings()) for x in arrays]
        model(*inputs)
        backend.device.peak_bytes = held = gpu.held_bytes()
        result = np.asarray(model(*inputs)[-1]).astype(np.float64)
        row: Row = {"weight_bytes": held - before - sum(x.nbytes for x in inputs)}
        row["peak_bytes"] = backend.device.peak_bytes - before
        row["launches"] = _launches(profile(compiled.program, inputs, compiled.bind(model._weights)))
    return Contender(partial(model, *inputs), gpu.wait), row, result


def _launches(found: Profile) -> list[Row]:
    return [
        {
            "kernel": str(kernel),
            "call": type(launch.call).__name__,
            "microseconds": round(time, 2),
            "runs": runs,
        }
        for program, times, runs in found.launches
        for kernel, launch, time in zip(program.kernel_of_launch, program.launches, times)
    ]


HEADING = """\
| Model | Form | Microseconds | x half precision | Weights, MB | Peak MB | Error against half precision |
|---|---|--:|--:|--:|--:|--:|"""


def line(row: Row) -> str:
    megabytes = (f"{row[key] / 1e6:,.0f}" for key in ("weight_bytes", "peak_bytes"))
    cells = row["test"], row["form"], f"{row['microseconds']:,.0f}", f"{row['speedup']:.2f}", *megabytes
    return f"| {' | '.join(cells)} | {row.get('failure') or format(row['error'], '.1%')} |"
