"""The fuzzer itself: it refuses what cannot be compared, and sees small faults."""

from dataclasses import replace

import numpy as np
import pytest

from test.fuzz import cases
from test.fuzz.replay import replay_case
from tfbridge.passes import Assumption
from tfbridge.translate import REGISTRY

pytest.importorskip("tensorflow")

from test.fuzz.drawing import draw_program
from test.fuzz.oracle import Unsound, answers
from test.fuzz.program import Body, Feed, Program, Step
from test.fuzz.record import to_case
from test.fuzz.shrinking import shrink
from test.fuzz.trial import run_trial
from test.fuzz.ways import WAYS

HALVES = np.float32([-1.5, 0.5, 2, 3])


def chain(value, *steps):
    """Tensor 0 is fed, and step n, written as an op and the tensors that it reads, makes tensor n."""
    made = tuple(Step(n, op, list(reads), {}, (n,)) for n, (op, *reads) in enumerate(steps, 1))
    return Program({0: Feed(value, value.shape)}, {}, Body(made, (len(steps),)))


@pytest.mark.parametrize(
    "steps",
    [
        [("Exp", 0), ("Log", 1), ("Floor", 2)],
        [("Exp", 0), ("Log", 1), ("Equal", 0, 2)],
        [("Exp", 0), ("Log", 1), ("Sub", 0, 2)],
        [("Sub", 0, 0), ("Reciprocal", 1)],
    ],
    ids=["step", "tie", "cancellation", "sign_of_zero"],
)
def test_a_result_that_rounding_decides_is_not_compared(steps):
    with pytest.raises(Unsound):
        answers(chain(HALVES, *steps))


@pytest.mark.parametrize(
    ("value", "steps"),
    [
        (np.float32([1e20, 1]), [("Mul", 0, 0)]),
        (np.float32([1e-25, 1]), [("Mul", 0, 0)]),
        (np.float16([300, 1]), [("Mul", 0, 0)]),
        (np.float32([1e15, 1]), [("Softsign", 0)]),
    ],
    ids=["overflow", "underflow", "float16", "formula"],
)
def test_a_step_that_may_leave_the_range_is_not_compared(value, steps):
    with pytest.raises(Unsound):
        answers(chain(value, *steps))


def test_a_lowered_product_is_held_to_its_precision_within_its_range():
    program = replace(chain(np.float32([[1, 2], [3, 4]]) / 3, ("MatMul", 0, 0)), precision="float16")
    assert answers(program)[0][0].tolerance == 2e-3
    assert run_trial(program, answers(program), "function", "CPU").verdict == "matched"
    with pytest.raises(Unsound):
        answers(replace(chain(np.full((2, 2), 300, "float32"), ("MatMul", 0, 0)), precision="float16"))


def test_an_unsafe_fold_of_variables_near_the_limits_is_found(monkeypatch):
    x = np.full((3, 2), 1e-25, "float32")
    variables = {1: np.full((2, 2), 1e25, "float32"), 2: np.float32([1e25, 2e25])}
    reads = [Step(n + 2, "ReadVariableOp", [n], {"dtype": x.dtype}, (n + 2,)) for n in variables]
    steps = *reads, Step(5, "MatMul", [0, 3], {}, (5,)), Step(6, "Mul", [5, 4], {}, (6,))
    program = Program({0: Feed(x, x.shape)}, variables, Body(steps, (6,)))
    assert run_trial(program, answers(program), "bundle", "CPU").verdict == "matched"
    monkeypatch.setattr(Assumption, "holds", lambda *_: True)
    assert run_trial(program, answers(program), "bundle", "CPU").verdict == "failed"


def test_arithmetic_that_cannot_round_is_held_to_the_bit():
    ((known,),) = answers(chain(HALVES, ("Mul", 0, 0), ("Sub", 1, 0), ("Floor", 2)))
    assert (known.value.tolist(), known.tolerance) == ([3, -1, 2, 6], 0)


@pytest.fixture
def slightly_wrong_sine(monkeypatch):
    """Three times the tolerance away."""
    right = REGISTRY["Sin"]
    wrong = replace(right, translator=lambda b, x, node: b.mul(right.translator(b, x, node=node), 1 + 3e-5))
    monkeypatch.setitem(REGISTRY, "Sin", wrong)


@pytest.mark.parametrize(("size", "way"), list(enumerate(WAYS, 5)))
def test_a_small_fault_is_found_and_shrunk(slightly_wrong_sine, size, way):
    # A shape that no other test uses, since compiled clusters are shared within the process.
    value = np.resize(HALVES, (size, 11))
    program = chain(value, ("Cos", 0), ("Sin", 1), ("AddV2", 2, 2), ("Square", 3))
    trial = run_trial(program, answers(program), way, "CPU")
    assert (trial.verdict, "Sin" in trial.ops) == ("failed", True)
    small = shrink(program, lambda *case: run_trial(*case, way, "CPU").fails_like(trial))
    assert [step.op for step in small.ops] == ["Sin"]


def test_a_seed_always_draws_the_same_graph():
    assert str(draw_program(3)[0]) == str(draw_program(3)[0]) != str(draw_program(4)[0])


def test_a_recorded_graph_is_replayed_against_its_answer(tmp_path):
    program = chain(HALVES, ("Sin", 0))
    right = to_case(0, program, answers(program))
    wrong = replace(right, number=1, expected=[right.expected[0] * np.float32(1 + 3e-5)])
    cases.save(cases.path_of(tmp_path, 0), [right, wrong, replace(right, number=2, expected=None)])
    faults = [replay_case(tmp_path, "CPU", number, announce=None)[0] for number in range(3)]
    assert faults[0] == ""
    assert "relative error" in faults[1]
    assert "TensorFlow raises an error" in faults[2]
