"""A program's assumptions about the weights are checked once for each change, and never at a call."""

import sys
import threading

import numpy as np
import pytest

from test.support.bridge import counted
from test.support.clusters import PLAIN, bundle
from test.support.numbers import assert_close, f16
from tfbridge.ir.types import F16, F32
from tfbridge.passes import Assumption
from tfbridge.runtime.variants import MOST_VARIANTS
from tfbridge.runtime.weights import Weight, Weights

X = np.abs(f16[4, 16].draw(0)) / 1000
SAFE = np.linspace(1, 2, 16).astype(F16)
UNSAFE = SAFE * 5000


def layers(count, backend="CPU"):
    """The sum of layers (x @ w) * s. Returns the executable and its weights."""
    weights, nodes = {}, []
    for i in range(count):
        weights |= {f"w{i}": np.abs(f16[16, 16].draw(i)) * 10, f"s{i}": SAFE}
        nodes += [(f"p{i}", "MatMul", ["x", f"w{i}"], PLAIN), (f"y{i}", "Mul", [f"p{i}", f"s{i}"], {})]
    total = "total", "AddN", [f"y{i}" for i in range(count)], {}
    model = bundle([*nodes, total], ["x"], weights, dtype=F16, backend=backend)
    return model._executable, model._weights


def with_scale(weights, layer, scale):
    each = list(weights.each)
    each[2 * layer + 1] = Weight(scale)
    return Weights(each)


def check_call(executable, weights, x=X):
    arrays = [weight.array.astype(F32) for weight in weights.each]
    expected = sum(x.astype(F32) @ w * s for w, s in zip(arrays[::2], arrays[1::2]))
    assert_close(executable.run([x], weights)[0], expected.astype(F16))


@pytest.fixture
def verdicts(monkeypatch):
    given, holds = [], Assumption.holds
    monkeypatch.setattr(Assumption, "holds", lambda *both: given.append(holds(*both)) or given[-1])
    return given


@pytest.mark.parametrize("backend", ["CPU", "INTERPRETER", pytest.param("GPU", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("scales", [(SAFE, UNSAFE), (UNSAFE, SAFE)], ids=["safe first", "unsafe first"])
def test_a_variable_may_turn_unsafe_and_safe_again(backend, scales):
    (executable, weights), programs = layers(1, backend), []
    for turn, scale in enumerate(scales * 2):
        weights = with_scale(weights, 0, scale)
        with counted(cluster_compiles=int(turn < 2)):
            check_call(executable, weights)
        programs.append(executable.compiled([X], weights))
    assert programs[0] is programs[2] is not programs[1] is programs[3]


def test_an_assumption_is_evaluated_once_for_each_change_of_its_own_weights(verdicts):
    executable, weights = layers(3)
    for x in X, X, X[:2]:
        check_call(executable, weights, x)
    assert verdicts == [True] * 3
    weights = with_scale(weights, 1, UNSAFE)
    for x in X, X, X[:2]:
        check_call(executable, weights, x)
    assert verdicts[3:] == [False]


def test_only_the_unsafe_layer_loses_its_fold():
    executable, weights = layers(3)
    reads = executable.compiled([X], with_scale(weights, 1, UNSAFE)).program.reads
    assert [read.position for read in reads if read.position < 6] == [3]


def test_weights_that_keep_changing_their_verdicts_do_not_compile_for_ever():
    executable, weights = layers(6)
    with counted(cluster_compiles=MOST_VARIANTS + 2):
        for layer in range(6):
            check_call(executable, with_scale(weights, layer, UNSAFE))
        check_call(executable, weights)


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")  # One in a finaliser.
def test_an_interrupt_at_any_call_in_the_runtime_leaves_it_working_for_other_threads():
    def interrupted(run, moment):
        remaining = iter(range(moment))

        def interrupt(frame, event, _):
            # Python looks for a signal as a function starts, and after a call.
            in_runtime = "/tfbridge/runtime/" in frame.f_code.co_filename
            if in_runtime and event in ("call", "c_return") and next(remaining, None) is None:
                raise KeyboardInterrupt

        sys.setprofile(interrupt)
        try:
            run()
        except KeyboardInterrupt:
            return True
        finally:
            sys.setprofile(None)
        return False

    def is_survived(moment):
        (executable, safe), finished = layers(1), []
        calls = safe, with_scale(safe, 0, UNSAFE)
        if not interrupted(lambda: [executable.run([X], weights) for weights in calls], moment):
            return False
        other = threading.Thread(
            target=lambda: finished.extend(check_call(executable, weights) for weights in calls), daemon=True
        )
        other.start()
        other.join(60)
        assert len(finished) == 2, f"after an interrupt at moment {moment}"
        return True

    moments = 0
    while is_survived(moments):
        moments += 1
    assert moments > 50


def test_the_programs_of_a_cluster_share_what_they_assume():
    executable, weights = layers(2)
    for rows in 1, 2, 4:
        check_call(executable, weights, X[:rows])
    entries = [entry for family in executable.router.families() for entry in family.entries()]
    held = [x for entry in entries for x in entry._variants._assumptions.values()]
    assert len(held) > len(set(map(id, held))) == len({x.key for x in held})
