"""Faults are planted in translators, passes and the backend, and verify must name the place of each."""

import functools
import math
import shlex
import weakref
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import tfbridge
from test.support.command import command, refusal, result
from test.support.full_disk import full_disk
from test.support.numbers import bf16, f32
from test.support.saved_models import save_function, spec, tf
from tfbridge.backends.gpu.devices.interpreter.device import InterpreterDevice
from tfbridge.cli.calls import recorded_calls
from tfbridge.cli.faults import bisection
from tfbridge.cli.faults.cases import Case
from tfbridge.cli.faults.judging import CaseJudge
from tfbridge.ir import Constant, Elementwise, Fn, Transpose
from tfbridge.ir.comparison import distance, value_distance
from tfbridge.ir.types import F16
from tfbridge.passes.engine.driver import rewrite, rewrites
from tfbridge.passes.optimizations import pipeline
from tfbridge.translate import REGISTRY


def network(x, filters, scale, kernel):
    image = tf.nn.relu(
        tf.multiply(tf.nn.conv2d(x, filters, 1, "SAME", name="conv"), scale, "scaled"), "first_relu"
    )
    rows = tf.reshape(tf.transpose(image, [0, 2, 1, 3], name="swap"), [-1, 64])
    # TensorFlow runs this, so the rest is a second cluster.
    mixed = tf.matmul(tf.raw_ops.BesselJ0(x=tf.eye(2) * 9 + rows[:2, :2]), rows, name="mix")
    hidden = tf.tanh(tf.matmul(mixed, kernel, name="dense"), "tanh")
    return {"hidden": hidden, "probabilities": tf.nn.softmax(hidden + 1, name="softmax"), "negated": -x}


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    weights = {"filters": f32[3, 3, 3, 4].draw(0), "scale": f32[4].draw(1), "kernel": f32[64, 5].draw(2) / 8}
    return save_function(tmp_path_factory.mktemp("network") / "m", network, spec(2, 4, 4, 3), **weights)


@pytest.fixture(autouse=True)
def without_compiled_programs(monkeypatch):
    """The kernel keeps programs for equal clusters, which would hide a planted fault or outlive it."""
    monkeypatch.setattr("tfbridge.bridge.execute.kernel._clusters", weakref.WeakValueDictionary())


def plant_in_translator(monkeypatch, op, spoil):
    right = REGISTRY[op].translator

    def wrong(b, **arguments):
        return spoil(b, right(b, **arguments))

    monkeypatch.setitem(REGISTRY, op, replace(REGISTRY[op], translator=wrong))


def plant_in_pass(monkeypatch, name, spoil):
    """`spoil` takes the pass's input and its result."""
    right = getattr(pipeline, name)
    spoiled = functools.wraps(right)(lambda graph, *settings: spoil(graph, right(graph, *settings)))
    monkeypatch.setattr(pipeline, name, spoiled)


def assert_found(model, node, stage, *flags, most_nodes=1):
    verification = result("verify", model, *flags, code=1)
    fault = verification["fault"]
    assert (fault["node"].rpartition("/")[2], fault["stage"], verification["passed"]) == (node, stage, False)
    assert fault["reproducer_nodes"] <= most_nodes
    return verification


def run_reproducer(folder, monkeypatch, code):
    monkeypatch.chdir(folder)
    (line,) = (line for line in Path("README.txt").read_text().splitlines() if "tfbridge verify" in line)
    return result(*shlex.split(line)[1:], code=code)


def test_a_right_model_passes_output_by_output(model):
    verification = result("verify", model)
    assert (verification["cluster_runs"], verification["runtime_fallbacks"]) == (2, 0)
    assert [(output["name"], output["type"], output["tolerance"]) for output in verification["outputs"]] == [
        ("hidden", "float32[2,5]", 1e-5),
        ("negated", "float32[2,4,4,3]", 1e-5),
        ("probabilities", "float32[2,5]", 1e-5),
    ]
    assert command("verify", model).out.endswith("PASSED\n")
    assert not Path("tfbridge-reproducer").exists()


def test_a_fault_is_found_and_its_reproducer_shows_it_until_it_is_mended(model, monkeypatch, tmp_path):
    with pytest.MonkeyPatch.context() as planted:
        plant_in_translator(planted, "Softmax", lambda b, y: b.mul(y, 1.001))
        verification = assert_found(model, "softmax", "translate")
        assert [output["passed"] for output in verification["outputs"]] == [True, True, False]
        text = command("verify", model, code=1).out
        assert "Softmax 'softmax'. It first differs in its translation: its error is 1.0e-03." in text
        assert "1 node to tfbridge-reproducer-2" in text
        assert run_reproducer(tmp_path / "tfbridge-reproducer", monkeypatch, 1)["fault"]["op"] == "Softmax"
    assert run_reproducer(tmp_path / "tfbridge-reproducer", monkeypatch, 0)["passed"]


def crash(*_):
    raise KeyError("planted")


@pytest.mark.parametrize(
    ("op", "node", "spoil", "symptom"),
    [
        ("Relu", "first_relu", lambda b, y: b.apply(Fn.MIN, y, 6), "its error is"),
        ("Transpose", "swap", lambda b, y: b.transpose(y, (0, 2, 1, 3)), "its error is"),
        ("Tanh", "tanh", lambda b, y: b.apply(Fn.SQRT, y), "NaN or infinity"),
        ("Softmax", "softmax", lambda b, y: b.transpose(y, (1, 0)), "it is float32[5,2], not float32[2,5]"),
        ("Softmax", "softmax", lambda b, y: b.cast(y, F16), "it is float16[2,5], not float32[2,5]"),
        ("Conv2D", "conv", crash, "it raises KeyError"),
    ],
)
def test_a_fault_in_a_translator(model, monkeypatch, op, node, spoil, symptom):
    plant_in_translator(monkeypatch, op, spoil)
    assert symptom in assert_found(model, node, "translate")["fault"]["symptom"]


def test_the_first_of_two_faults_is_named(model, monkeypatch):
    for op in ("Softmax", "Tanh"):
        plant_in_translator(monkeypatch, op, lambda b, y: b.mul(y, 2))
    assert_found(model, "tanh", "translate")


@rewrites(Elementwise)
def tanh_as_sine(b, node):
    return b.apply(Fn.SIN, *node.inputs) if node.op.fn is Fn.TANH else None


@rewrites(Transpose)
def drop_transposes_of_a_maximum(b, node):
    (x,) = node.inputs
    return x if x.type == node.type and getattr(x.op, "fn", None) is Fn.MAX else None


@pytest.mark.parametrize(
    ("name", "rule", "node", "nodes"),
    [
        ("move_unary_ops", tanh_as_sine, "tanh", 1),
        ("regroup_products", drop_transposes_of_a_maximum, "swap", 2),
    ],
)
def test_a_fault_in_a_pass(model, monkeypatch, name, rule, node, nodes):
    plant_in_pass(monkeypatch, name, lambda _, graph: rewrite(graph, [rule]))
    assert assert_found(model, node, name, most_nodes=nodes)["fault"]["reproducer_nodes"] == nodes


def test_a_fault_in_a_pass_that_needs_weights_keeps_them_in_its_reproducer(monkeypatch, tmp_path):
    def function(x, kernel, scale):
        return tf.nn.relu(tf.multiply(tf.exp(x) @ kernel, scale, "scaled")) + 1

    def spoil(before, after):
        """Goes wrong only where there was something to fold."""
        if len(before.nodes) == len(after.nodes) and all(
            a.op == b.op for a, b in zip(before.nodes, after.nodes)
        ):
            return after
        return rewrite(
            after, [rewrites(Elementwise)(lambda b, n: b.add(*n.inputs) if n.op.fn is Fn.MUL else None)]
        )

    model = save_function(
        Path("m.safetensors"), function, spec(64, 8), kernel=f32[8, 8].draw(0), scale=f32[8].draw(1)
    )
    plant_in_pass(monkeypatch, "fold_scales", spoil)
    assert_found(model, "scaled", "fold_scales", most_nodes=2)
    assert run_reproducer(tmp_path / "tfbridge-reproducer", monkeypatch, 1)["fault"]["stage"] == "fold_scales"


def test_a_fold_that_never_ran_is_not_blamed():
    # Folded, the weights would overflow, so a call leaves them as they are.
    kernel, scale = (tf.Variable(x * 1e20) for x in (f32[8, 8].draw(0), f32[8].draw(1)))
    with recorded_calls() as calls:
        tfbridge.function(lambda x: (x @ kernel) * scale, backend="CPU")(f32[64, 8].draw(2) * 1e-20)
    (call,) = calls
    case = Case(call.executable.subgraph, call.inputs, [weight.array for weight in call.weights.each])
    stage, objection = bisection._first_wrong_stage(case, CaseJudge(call.executable, None))
    assert (stage, objection) == (bisection.BACKEND, "it does not go wrong every time")


def test_a_pass_that_raises_is_named(bundle, monkeypatch):
    plant_in_pass(
        monkeypatch,
        "fold_padding",
        lambda _, graph: crash() if any(isinstance(n.op, Constant) for n in graph.nodes) else graph,
    )
    assert_found(bundle, "Relu", "fold_padding")


def test_a_fault_after_the_last_pass_is_the_backends(monkeypatch):
    model = save_function(Path("m.safetensors"), lambda x: tf.exp(x, "exp"), spec(8))
    read = InterpreterDevice.read
    monkeypatch.setattr(InterpreterDevice, "read", lambda *args: [x[::-1] for x in read(*args)])
    assert_found(model, "exp", "backend", "--backend", "INTERPRETER")


def test_a_fault_inside_a_loop_names_the_loop(monkeypatch):
    def function(x):
        def step(i, states, h):
            return i + 1, states.write(i, h), tf.tanh(h + x[i])

        start = 0, tf.TensorArray("float32", 3, element_shape=[4]), x[0]
        return tf.while_loop(lambda i, *_: i < 3, step, start, name="loop")[1].stack() * 2

    model = save_function(Path("m.safetensors"), function, spec(3, 4))
    assert result("verify", model)["passed"]
    plant_in_translator(monkeypatch, "Tanh", lambda b, y: b.mul(y, 2))
    assert result("verify", model, code=1)["fault"]["op"] in ("While", "StatelessWhile", "TensorListStack")


def test_rounding_that_tensorflow_has_too_is_no_fault():
    def cancelling(x):
        return tf.reduce_sum(x + 100, 1) - 100 * 1000

    model = save_function(Path("m.safetensors"), cancelling, spec(256, 1000))
    verification = result("verify", model)
    assert 1e-5 < verification["outputs"][0]["error"] <= verification["outputs"][0]["tolerance"] < 1e-2
    assert "stock TensorFlow is itself" in verification["notes"][0]
    assert not result("verify", model, "--tolerance", "1e-5", code=1)["passed"]


@pytest.mark.parametrize(("precision", "limit"), [("float16", 2e-3), ("bfloat16", 2e-2)])
def test_a_lower_precision_has_its_own_limit_and_still_shows_faults(bundle, monkeypatch, precision, limit):
    (output,) = result("verify", bundle, "--precision", precision)["outputs"]
    assert 1e-5 < output["error"] < output["tolerance"] == limit
    plant_in_translator(monkeypatch, "Relu", lambda b, y: b.mul(y, 1.1))
    assert_found(bundle, "Relu", "translate", "--precision", precision)


def test_a_bfloat16_reproducer_can_be_read_back(monkeypatch, tmp_path):
    model = save_function(
        Path("m.safetensors"), lambda x: tf.reduce_max(tf.tanh(x, "tanh")), spec(9, dtype=bf16.dtype)
    )
    plant_in_translator(monkeypatch, "Tanh", lambda b, y: b.mul(y, 2))
    assert_found(model, "tanh", "translate")
    assert run_reproducer(tmp_path / "tfbridge-reproducer", monkeypatch, 1)["fault"]["op"] == "Tanh"


def test_a_random_model_is_called_that():
    model = save_function(Path("m"), lambda x: x * tf.random.gamma([8], 2.0), spec(8))
    verification = result("verify", model, code=1)
    assert verification["fault"] is None
    (note,) = verification["notes"]
    assert "differs from itself" in note


def test_both_runs_of_a_model_with_state_start_from_the_same_variables(monkeypatch):
    def counting(x, calls):
        return tf.tanh(x, "tanh") * calls.assign_add(1.0)

    model = save_function(Path("m"), counting, spec(8), calls=1.0)
    verification = result("verify", model)
    assert verification["passed"] and verification["cluster_runs"]
    plant_in_translator(monkeypatch, "Tanh", lambda b, y: b.mul(y, 2))
    other = save_function(Path("other"), counting, spec(9), calls=1.0)
    assert result("verify", other, code=1)["fault"]["op"] == "Tanh"


def test_a_tolerance_is_a_number(bundle):
    assert "must be a number" in refusal("verify", bundle, "--tolerance", "nan", code=2)


def test_a_model_that_the_bridge_never_ran_does_not_pass():
    model = save_function(Path("m"), lambda x: tf.raw_ops.BesselJ0(x=x), spec(2, 2))
    assert "Nothing was offloaded" in refusal("verify", model)


def test_inputs_that_tensorflow_refuses_get_its_reason():
    model = save_function(Path("m"), lambda x: tf.gather([1.0, 2.0], x), spec(1, dtype="int32"))
    np.savez("in.npz", x=[5])
    line = refusal("verify", model, "--inputs", "in.npz")
    assert line == "tfbridge: The model failed: indices[0] = 5 is not in [0, 2)."


@pytest.mark.parametrize(
    ("actual", "expected", "error"),
    [
        ([3.0, 5.0], [3.0, 4.0], 0.2),
        ([3e200, 5e200], [3e200, 4e200], 0.2),
        ([np.nan, -np.inf, 1.0], [np.nan, -np.inf, 1.0], 0),
        ([np.inf], [-np.inf], math.inf),
        ([1e-30], [0.0], 1),
        ([1, 2, 3, 4], [1, 2, 3, 5], 0.25),
        ([], [], 0),
    ],
)
def test_distance(actual, expected, error):
    assert distance(np.array(actual), np.array(expected)).error == pytest.approx(error)


def test_a_reproducer_that_cannot_be_written_leaves_nothing_and_the_fault_is_still_told(monkeypatch):
    model = save_function(Path("m.safetensors"), tf.tanh, spec(64, 64))
    plant_in_translator(monkeypatch, "Tanh", lambda b, y: b.mul(y, 2))
    with full_disk(4096):  # Room for the bundle, but not for its inputs.
        line = refusal("verify", model, "--reproducer", "new/folder")
    assert "Cannot write a reproducer to new/folder: File too large. The first node that differs" in line
    assert not Path("new").exists()


def test_a_crash_in_a_bundle_is_called_a_bug_and_its_node_is_found(bundle, monkeypatch):
    plant_in_translator(monkeypatch, "Relu", lambda b, y: {}["planted"])
    verification = assert_found(bundle, "Relu", "translate")
    assert any("tfbridge has a bug: KeyError: 'planted'" in note for note in verification["notes"])


@pytest.mark.parametrize(
    ("precision", "least", "most"), [("float64", 1e-9, 1e-5), ("tf32", 1e-5, 1e-2), ("bfloat16", 1e-3, 0.1)]
)
def test_stock_tensorflow_runs_a_loop_over_lists_at_each_precision(precision, least, most):
    kernel = tf.Variable(f32[8, 8].draw(0) / 3)

    def recurrent(xs):
        states = tf.scan(lambda state, x: tf.tanh(state @ kernel + x), xs)
        return states * tf.cast(tf.cast(states[0] > 0, tf.int32) + 1, tf.float32)

    with recorded_calls() as calls:
        tfbridge.function(recurrent, backend="CPU")(f32[3, 4, 8].draw(1))
    (call,) = calls
    case = Case(call.executable.subgraph, call.inputs, [weight.array for weight in call.weights.each])
    assert least < value_distance(case.stock(precision)[0], case.stock()[0]).error < most
