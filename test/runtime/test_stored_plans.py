"""A new process takes a whole plan from the disk cache, but only one that was made for just its case."""

import pickle
import shutil
import subprocess
import sys

import numpy as np
import pytest

from test.support.clocked import is_gemm
from test.support.clusters import PLAIN, bundle, constant
from test.support.numbers import assert_close, f16, f32
from tfbridge import wait_for_tuning
from tfbridge.backends import background
from tfbridge.backends.gpu import backend
from tfbridge.backends.gpu.backend import GpuBackend
from tfbridge.errors import InputError
from tfbridge.ir import Combine, Fn
from tfbridge.ir.types import BF16, F16, F32, I32
from tfbridge.runtime import compiler
from tfbridge.runtime.digests import digest

pytestmark = pytest.mark.stored_plans

X, W = np.abs(f16[32, 32].draw(0)) / 1000, np.abs(f16[32, 32].draw(1)) * 10
SAFE = np.linspace(1, 2, 32).astype(F16)
UNSAFE = SAFE * 5000


@pytest.fixture
def planned(monkeypatch):
    """Each translation and each schedule since it was last cleared."""
    steps = []

    def watch(owner, name):
        plain = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *args, **named: steps.append(name) or plain(*args, **named))

    watch(compiler, "prepare")
    watch(GpuBackend, "_drafted")
    return steps


def call(x=X, w=W, scale=SAFE, added=1, **options):
    """A new model of (x @ w) * scale + added, whose scale is folded if that is safe."""
    nodes = [
        ("p", "MatMul", ["x", "w"], PLAIN),
        ("scaled", "Mul", ["p", "s"], {}),
        ("size", "Abs", ["scaled"], {}),
        ("added", "Const", [], {"value": np.full(32, added, F16), "dtype": F16}),
        ("y", "AddV2", ["size", "added"], {}),
    ]
    model = bundle(nodes, ["x"], {"w": w, "s": scale}, dtype=F16, **options)
    assert_close(model(x), (np.abs(x.astype("f") @ w.astype("f") * scale) + added).astype(F16))
    return model


def calls_of(model):
    return [launch.call for launch in model._executable.compiled([X], model._weights).program.launches]


def test_a_copy_of_the_cache_serves_other_weights_without_planning(open_gpu, planned, tmp_path):
    open_gpu(folder=tmp_path / "here")
    model = call()
    wait_for_tuning()
    gpu = open_gpu(folder=shutil.copytree(tmp_path / "here", tmp_path / "there"))
    planned.clear()
    again = call(w=W / 2, memory_limit=1 << 30)
    wait_for_tuning()
    assert planned == [] and gpu.device.timed == 0 and calls_of(again) == calls_of(model)


def test_a_process_that_ended_before_its_tuning_leaves_that_to_the_next(open_gpu, planned):
    with background.urgent():
        open_gpu()
        first = calls_of(call())
        open_gpu()
        planned.clear()
        model = call()
        assert planned == [] and calls_of(model) == first
    wait_for_tuning()
    assert any(is_gemm(each) and each.algorithm == 1 for each in calls_of(model))


def test_a_plan_for_which_a_library_compiles_is_loaded_in_the_background(open_gpu, planned, monkeypatch):
    monkeypatch.setattr(backend, "is_slow_to_load", lambda each: is_gemm(each) and each.algorithm == 1)
    open_gpu()
    with background.urgent():
        first = calls_of(model := call())
    wait_for_tuning()
    tuned = calls_of(model)
    open_gpu()
    planned.clear()
    with background.urgent():
        model = call()
        assert calls_of(model) == first != tuned
    wait_for_tuning()
    assert calls_of(model) == tuned and planned == []


@pytest.mark.parametrize(
    "change",
    [{"x": X[:16]}, {"added": 2}, {"scale": UNSAFE}, {"precision": "bfloat16"}, {"identity": "another chip"}],
    ids=["shape", "constant", "assumption", "option", "chip"],
)
def test_whatever_decides_a_plan_makes_a_miss_and_both_plans_stay(open_gpu, planned, change):
    def is_planned(identity="one chip", **arguments):
        open_gpu(identity=identity)
        planned.clear()
        call(deterministic=True, **arguments)
        return "prepare" in planned

    assert [is_planned(), is_planned(**change), is_planned(), is_planned(**change)] == [
        True,
        True,
        False,
        False,
    ]


@pytest.mark.parametrize("damage", ["cut short", "unreadable", "refused"])
def test_an_unusable_plan_is_a_miss(open_gpu, planned, tmp_path, monkeypatch, damage):
    open_gpu()
    call(deterministic=True)
    if damage == "cut short":
        for path in (tmp_path / "entries").iterdir():
            path.write_bytes(path.read_bytes()[:-1])
    elif damage == "unreadable":
        monkeypatch.setattr(pickle, "loads", lambda data, plain=pickle.loads: plain(data[:-1]))
    open_gpu(refuses=lambda each: damage == "refused" and is_gemm(each))
    planned.clear()
    call(deterministic=True)
    assert "prepare" in planned


def test_a_check_in_a_stored_plan_still_gives_its_message(open_gpu, planned):
    def rows(*indices):
        nodes = [
            ("at", "Cast", ["x"], {"SrcT": F32, "DstT": I32, "Truncate": False}),
            constant("axis", np.int32(0)),
            ("y", "GatherV2", ["table", "at", "axis"], {"batch_dims": 0}),
        ]
        return bundle(nodes, ["x"], {"table": table})(np.float32(indices))

    table = f32[4, 8].draw(0)
    for _ in range(2):
        open_gpu()
        planned.clear()
        assert_close(rows(3, 1), table[[3, 1]])
    assert planned == []
    with pytest.raises(InputError, match="7"):
        rows(7, 1)


def test_a_digest_tells_apart_what_compares_equal():
    arrays = [np.zeros(shape, dtype) for shape in [(2,), (1, 2)] for dtype in (F16, BF16, np.int16)]
    items = [0, 0.0, -0.0, False, "0", b"0", (0,), {0}, {0: 0}, None, np.int32(0), F16, BF16, *arrays]
    assert len(set(map(digest, items))) == len(items)


def test_a_digest_is_the_same_in_another_process():
    item = "{'a': frozenset('abcdef'), 'b': np.dtype('f2')}"
    script = f"import numpy as np; from tfbridge.runtime.digests import digest; print(digest({item}).hex())"
    assert (
        subprocess.check_output([sys.executable, "-c", script], text=True).strip() == digest(eval(item)).hex()
    )


def test_what_has_been_through_a_pickle_keeps_its_digest():
    items = [F16, BF16, I32, np.zeros(2, BF16), *Fn, *Combine]
    assert digest(pickle.loads(pickle.dumps(items))) == digest(items)
    assert b"lambda" not in pickle.dumps(items)
