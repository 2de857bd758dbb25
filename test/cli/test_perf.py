import json
from itertools import pairwise
from pathlib import Path

import pytest

from test.support.command import command, refusal, result
from test.support.saved_models import save_function, spec, tf
from tfbridge.cli.timing.latency import Latency, Span


def test_latencies_stand_beside_tensorflows(saved_model):
    report = result("perf", saved_model, "--shape", "4,20", "--calls", "5")
    assert [each["name"] for each in report["latencies"]] == [
        "tfbridge",
        "TensorFlow (CPU)",
        "jit_compile (CPU)",
    ]
    for each in report["latencies"]:
        assert each["calls"] == 5
        assert 0 < each["p50_us"] <= each["p90_us"] <= each["p99_us"]
        assert each["rate"] == pytest.approx(4e6 / each["p50_us"])
    assert report["notes"] == ["The CPU backend is a reference. Its times say nothing of a GPU's."]


def test_percentiles():
    latency = Latency.of("x", Span(0, 5000), [Span(0, time) for time in range(101)], batch=2)
    assert (latency.first_call_us, latency.p50_us, latency.p90_us, latency.p99_us) == (5000, 50, 90, 99)
    assert latency.rate == pytest.approx(40_000)


def test_kernels_copies_memory_and_the_trace(split_model):
    flags = ["--backend", "INTERPRETER", "--calls", "3", "--nobaselines"]
    report = result("perf", split_model, *flags, "--trace", "trace.json")
    kernels = [kernel for cluster in report["clusters"] for kernel in cluster["kernels"]]
    assert [(kernel["tf_nodes"], kernel["operations"]) for kernel in kernels] == [
        (["first"], 128),
        (["second"], 128),
    ]
    assert all(kernel["microseconds"] > 0 and kernel["floor_us"] > 0 for kernel in kernels)
    assert report["kernels_us"] == pytest.approx(sum(kernel["microseconds"] for kernel in kernels))
    assert [(c["bytes_to_device"], c["bytes_to_host"]) for c in report["clusters"]] == [(64, 64), (128, 64)]
    assert 0 < report["memory"]["device_peak_bytes"] <= report["memory"]["device_peak_bytes_while_compiling"]

    tracks = {}
    for event in json.loads(Path("trace.json").read_text())["traceEvents"]:
        if event["ph"] == "X":
            tracks.setdefault(event["tid"], []).append(event)
    calls, work = tracks.values()
    assert [event["name"] for event in calls] == ["first call", "call", "call", "call"]
    assert [event["name"] for event in work[:3]] == ["copy to device", "product first", "copy to host"]
    assert all(a["ts"] + a["dur"] <= b["ts"] for track in (calls, work) for a, b in pairwise(track))

    text = command("perf", split_model, *flags).out
    assert "2 kernels in a call" in text and "192 B to the device" in text


def test_a_bundle_has_baselines_too(bundle):
    assert all(each["p50_us"] for each in result("perf", bundle, "--calls", "1")["latencies"])


def test_a_model_that_xla_refuses_is_still_timed():
    model = save_function(Path("m"), lambda text: tf.strings.to_number(text) * 2, spec(2, dtype="string"))
    assert "jit_compile (CPU) has no times." in command("perf", model, "--calls", "1").out


def test_a_model_that_the_bridge_does_not_run_is_not_timed(saved_model):
    assert "TensorFlow ran the whole model" in refusal("perf", saved_model, "--offload", "profitable")


def test_a_training_step_is_timed_and_its_files_stay_as_they_are():
    module = tf.Module()
    module.weight = tf.Variable(tf.ones([4, 2]))

    @tf.function(input_signature=[tf.TensorSpec([3, 4])])
    def step(x):
        module.weight.assign_sub(0.01 * tf.matmul(x, x @ module.weight, transpose_a=True))
        return tf.reduce_sum(x @ module.weight)

    tf.saved_model.save(module, "step", signatures=step)
    saved = {path: path.read_bytes() for path in Path("step").rglob("*") if path.is_file()}
    assert len(result("explain", "step")["clusters"]) == 1
    assert result("perf", "step", "--calls", "3", "--nobaselines")["latencies"][0]["calls"] == 3
    assert saved == {path: path.read_bytes() for path in saved}
