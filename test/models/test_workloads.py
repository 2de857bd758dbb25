"""The benchmarks' whole models: their export, their checks, and the workers that run them."""

import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tfbridge.runtime.options import Options
from tfbridge.runtime.selection import open_backend
from tools.benchmarks import gpu, model_trial, models, report, startup
from tools.benchmarks.workloads import Workload
from tools.models import large, stored
from tools.models.comparison import TOLERANCES, Answer, relative_error
from tools.models.definition import Model
from tools.models.exporting import export
from tools.models.large_exporting import export_large
from tools.models.recipes import Draw, Input, Size

HALF = Workload("half", 4, host_arrays=True)


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("models")
    x = keras.Input((16,), dtype="float16")
    network = keras.Model(x, keras.layers.Dense(16, "tanh", dtype="float16")(x))
    export(Model(network, [Input("x", "numbers", (16,), "float16")], sizes=[Size(1)]), directory / HALF.name)
    return directory


@pytest.fixture
def trial(directory, monkeypatch):
    (lock := directory / "lock").touch()
    monkeypatch.setattr(gpu, "backend", lambda: open_backend(Options(backend="INTERPRETER")))
    monkeypatch.setattr(model_trial, "race", lambda each, latency: {name: [2.0] for name in each})
    for peer in "jax", "torch":
        monkeypatch.setitem(sys.modules, peer, None)
    return lambda peers=(): model_trial.Trial(directory, HALF, peers, str(lock))


def rows_of(trial):
    trial.compile()
    trial.check()
    return trial.measure()


def markdown(rows):
    hardware = {"gpu": "none", "driver": "none"}
    return report.markdown({"hardware": hardware, "versions": {}, "results": rows})


def test_a_long_weight_repeats_its_block():
    draw = Draw(0, (4, 5), "bfloat16", 0.0, 1.0, period=7)
    assert len(set(draw.block().tolist())) == 7
    np.testing.assert_array_equal(draw.array(), np.resize(draw.block(), (4, 5)))


@pytest.mark.parametrize(
    "model", [large.dlrm(rows=10, batch=4), large.llama_token(1, 256, 50, 9)], ids=["dlrm", "llama"]
)
def test_a_model_exported_without_its_weights_gives_tensorflows_answers(model, tmp_path):
    export_large(model, tmp_path / "large")
    inputs = stored.draw_inputs(tmp_path, "large", *model.size)
    weights = dict(zip(model.weights, map(tf.constant, stored.load_variables(tmp_path, "large"))))
    answers = list(map(Answer.of, model.function(weights, *map(tf.constant, inputs))))
    outputs = stored.load_stored(tmp_path, "large", backend="CPU")(*inputs)
    assert relative_error(outputs, answers) <= TOLERANCES[model.dtype]
    graph = stored.load_graph(tmp_path, "large", *model.size).optimized
    assert [y.shape for y in graph.outputs] == [answer.shape for answer in answers]


def test_a_float16_models_own_error_is_that_of_rounding(directory):
    assert 2**-14 < stored.load_recipe(directory, HALF.name).stock_errors["float16"] < 2**-10


def test_a_model_is_checked_and_then_timed_with_its_launches_and_copies(trial):
    row, host = rows_of(trial())
    assert "failure" not in row and not row["peer_failures"]
    assert [each["oracle"] for each in row["checked_against"]] == ["TensorFlow"]
    assert [launch["origin"].rpartition("/")[2] for launch in row["launches"]] == ["Tanh"]
    assert "| half 4 host arrays | 2 | 2 | 2 | 2 | 0.50 |" in markdown([row, host])
    assert "Tanh | 1 |" in report.launches({"results": [row, host]})


def test_a_wrong_model_is_not_timed(trial, monkeypatch):
    monkeypatch.setattr(stored, "load_answers", lambda *_: [Answer.of(np.ones((1, 16)))])
    [row] = rows_of(trial())
    assert row["microseconds"] == {}
    assert "FAILED: the error against TensorFlow is" in markdown([row])


def test_a_peer_that_fails_costs_only_its_own_figures(trial):
    row, _ = rows_of(trial(["xla"]))
    assert list(row["microseconds"]) == ["tfbridge"]
    assert "half 4: xla failed: ModuleNotFoundError" in markdown([row])


def test_a_model_that_fails_or_crashes_is_a_row(tmp_path, monkeypatch):
    (tmp_path / "fragile_trial.py").write_text(
        "import os\n"
        "class Trial:\n"
        "    def __init__(self, directory, work, peers, lock): self.name = work.name\n"
        "    def compile(self): self.name == 'crashes' and os._exit(1)\n"
        "    def check(self): assert self.name != 'raises', 'no good'\n"
        "    def measure(self): return [{'test': self.name}]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    from fragile_trial import Trial

    rows = list(models.run(tmp_path, [Workload(x, 1) for x in ("crashes", "works", "raises")], (), Trial))
    assert [row.get("failure") for row in rows] == ["its process crashed", None, "AssertionError: no good"]
    assert "FAILED: its process crashed" in markdown(rows[:1])


def test_first_calls_are_timed_in_new_processes(directory):
    (row,) = startup.run([startup.Job(directory / HALF.name, Size(4), "CPU")], with_xla=False)
    assert row["difference"] == 0 and row["tuned_ms"] > 0 and not row["warm_cache"]["imported_triton"]
    assert startup.line(row).count("|") == startup.HEADING.splitlines()[0].count("|")
