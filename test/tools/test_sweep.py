"""The sweep's cases, workers and report, as far as they work without its peers."""

import contextlib
import os
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import tfbridge
from test.support.kernels import build, dot
from test.support.numbers import f16
from tfbridge.backends.base import Settings, WeightSet
from tfbridge.backends.gpu.backend import GpuBackend
from tfbridge.backends.gpu.devices.interpreter.device import InterpreterDevice
from tfbridge.backends.gpu.disk_cache import DiskCache
from tfbridge.backends.gpu.tuning import tuner as tuning
from tools.benchmarks import gpu
from tools.benchmarks.sweep import exporting, pool, summary
from tools.benchmarks.sweep.case import ITEM_BYTES
from tools.benchmarks.sweep.drawing import KNOWN, draw_cases


def labels(seed, known):
    return [case.label for case in draw_cases(seed) if (case.family == KNOWN) == known]


def test_a_seed_decides_the_cases_but_not_the_known_ones():
    assert labels(1, known=False) == labels(1, known=False)
    assert len(set(labels(1, known=False)) & set(labels(2, known=False))) < 10
    assert set(labels(1, known=True)) == set(labels(2, known=True))


@pytest.mark.parametrize("seed", range(10))
def test_every_seed_is_broad_and_fits_in_memory(seed):
    cases = [case for case in draw_cases(seed) if case.family != KNOWN]
    assert len(cases) >= 150
    assert len({case.family for case in cases}) >= 14
    assert {case.inputs[0].dtype for case in cases} >= {
        "float16",
        "bfloat16",
        "float32",
        "complex64",
        "int32",
    }
    for case in cases:
        assert 0 < sum(np.prod(x.shape) * ITEM_BYTES[x.dtype] for x in case.inputs) < 1 << 31, case.label


def test_an_exported_gradient_case_gives_tensorflows_answers(tmp_path):
    case = next(case for case in draw_cases(1, small=True) if case.label.startswith("scans/grad_"))
    exporting.export_missing(tmp_path, [case])
    inputs = [np.random.default_rng(0).standard_normal(x.shape).astype(x.dtype) for x in case.inputs]
    actual = tfbridge.load(exporting.bundle_path(tmp_path, case), backend="CPU")(*inputs)
    np.testing.assert_allclose(actual, case.tensorflow(tf, *map(tf.constant, inputs)), atol=1e-5)
    assert "func.func @main" in exporting.read_stablehlo(tmp_path, case)


def test_a_first_call_times_its_candidates_only_in_its_turn(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_OPERATIONS", 0)
    device, turn = InterpreterDevice(), []
    device.time = lambda *_: 5.0 if turn else pytest.fail("It timed out of turn.")
    backend = GpuBackend("GPU", device, tuning.Tuner(device, DiskCache(tmp_path)))

    @contextlib.contextmanager
    def alone():
        turn.append(True)
        yield
        turn.pop()

    graph, arrays = build(dot, f16[64, 64], f16[64, 64])
    with gpu.first_call(alone) as seen:
        backend.compile(graph, Settings(), {}).run(arrays, WeightSet(), True)
    (contest,) = seen.candidates
    assert contest["microseconds"][contest["winner"]] == 5.0
    (launch,) = seen.time_launches()
    assert launch["call"] in ("Gemm", "Generated")


class Dies:
    """Ends the process that unpickles it."""

    def __reduce__(self):
        return os._exit, (3,)


def test_a_worker_that_dies_costs_one_case_and_is_replaced():
    cases = draw_cases(1, small=True)[:2]
    rows = list(pool.run(pool.Job(Path(), 1, True, ()), cases, workers=1, seconds=None, serve=Dies()))
    assert [row["test"] for row in rows] == [case.name for case in cases]
    assert all("status 3" in row["failure"] for row in rows)


def row(name, group="scans", **times):
    return {"test": name, "group": group, "absent": {}, "microseconds": {k: [v] for k, v in times.items()}}


def test_the_report_lists_the_worst_first_and_keeps_known_cases_out_of_the_mean():
    rows = [
        row("fast", tfbridge=10, xla=80, torch=20),
        row("slow", tfbridge=20, xla=10, torch=2.5),
        row("wrong", xla=10) | {"failure": "the error is 1"},
        row("cliff", KNOWN, tfbridge=1000, xla=1),
    ]
    run = {
        "seed": 1,
        "cases": 4,
        "hardware": {"gpu": "none"},
        "peers_from": "old.json",
        "tuned_together": False,
    }
    text = summary.markdown(run | {"results": rows})
    assert text.index("scans/wrong") < text.index("scans/slow") < text.index("scans/fast")
    assert "| All that were drawn | 3 | 1 | 2.00 | 1 of 2 | 0.50 | 1 of 2 |" in text
    assert "not one run" in text


def test_only_the_peers_times_are_taken_from_an_earlier_run():
    earlier = [row("other", xla=1), row("same", tfbridge=9, xla=5, torch=6)]
    merged = summary.with_earlier_peers(row("same", tfbridge=2), earlier, without=["torch"])
    assert merged["microseconds"] == {"tfbridge": [2], "xla": [5]}
