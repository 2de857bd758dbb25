"""Variables that calls update in place. Needs no TensorFlow."""

import concurrent.futures
import itertools

import numpy as np
import pytest

import tfbridge
from test.support.interrupts import interrupted_everywhere
from test.support.kernels import device_of, on_both_devices
from test.support.numbers import assert_close, f32
from test.support.state import Step, assert_whole, checked_step, subgraph
from tfbridge.backends.writing import StateError, StateLost
from tfbridge.errors import BackendError, BridgeError, InputError, OutOfMemoryError, UnsupportedError
from tfbridge.ir import TensorType
from tfbridge.ir.types import BF16, F16, F32, I64, U8
from tfbridge.runtime.executable import Executable
from tfbridge.runtime.options import Options
from tfbridge.runtime.state import Variable
from tfbridge.runtime.weights import Weights

on_every_backend = pytest.mark.parametrize(
    "backend", ["CPU", "INTERPRETER", pytest.param("GPU", marks=pytest.mark.gpu)]
)


def adding(backend, shape=(4, 4)):
    inputs = {"x": f32[shape].draw(0), "w": f32[shape].draw(1)}
    return Step(backend, inputs, ["new = AddV2 w x", "old = Neg w"], ["old"], {"w": "new"})


def crossed():
    stats = tfbridge.stats()
    return np.array([stats["bytes_to_device"], stats["bytes_to_host"]])


@on_every_backend
def test_a_variable_is_updated_where_it_lies_and_only_results_come_back(backend):
    step = adding(backend)
    x, w = step.inputs.values()
    address, before = step.variables["w"].address, crossed()
    for _ in range(4):
        old, new = step()
        assert new is None and type(old) is np.ndarray
        assert_close(old, -w)
        w = w + x
    assert list(crossed() - before) == [4 * x.nbytes] * 2 and step.variables["w"].address == address
    assert_close(step.values()["w"], w)


@on_every_backend
def test_a_host_array_for_state_is_left_alone(backend):
    step = adding(backend)
    x, w = step.inputs.values()
    assert_close(step(w=(given := w.copy()))[1], w + x)
    np.testing.assert_array_equal(given, w)


@on_both_devices
def test_results_may_stay_on_the_backend(backend):
    step = checked_step(backend)
    twice, *updates = step.executable.run(step.operands(), to_host=False)
    assert type(twice) is not np.ndarray and updates == [None] * 3 and assert_whole(step) == 1
    assert_close(np.asarray(twice), 2 * step.values()["total"])


@on_every_backend
def test_a_reader_sees_each_write_without_a_trip_through_the_host(backend):
    step, x = adding(backend), f32[2, 4].draw(2)
    lines = [
        "t = Tanh w",
        "y = MatMul x t",
        "z = MatMul y w",
        "out = Mul z scale",
    ]
    weights = {"w": step.inputs["w"], "scale": f32[4].draw(3)}
    reader = Executable(subgraph({"x": x}, lines, ["out"], weights=weights), Options(backend=backend))
    variable = step.variables["w"]
    held = Weights([variable, Variable.upload(reader.backend, weights["scale"])])
    for change in step, lambda: variable.write(f32[4, 4].draw(4)), step:
        token = variable.token
        change()
        w, before = variable.read(), crossed()
        assert variable.token is not token and variable.token is variable.token
        assert_close(reader.run([x], held)[0], x @ np.tanh(w) @ w * weights["scale"])
        assert list(crossed() - before) == [x.nbytes] * 2


@on_every_backend
def test_a_variable_may_lie_in_the_caller_s_memory(backend):
    step = adding(backend)
    owner, (x, w) = step.variables["w"], step.inputs.values()
    step(w=Variable.at(owner.backend, owner.address, TensorType.of(w), owner))
    assert_close(owner.read(), w + x)


@on_every_backend
def test_other_operands_in_the_same_memory_keep_the_old_value(backend):
    w = f32[40, 40].draw(0)
    lines = [("perm", np.int32([1, 0])), "t = Transpose x perm", "u = Transpose k perm"]
    lines += ["s = AddV2 t u", "new = AddV2 w s"]
    graph = subgraph({"x": w, "w": w}, lines, updates={"w": "new"}, weights={"k": w})
    executable = Executable(graph, Options(backend=backend))
    variable = Variable.upload(executable.backend, w)
    executable.run([variable, variable], Weights([variable]))
    assert_close(variable.read(), w + 2 * w.T)


def test_what_cannot_be_done_in_place_is_refused_before_any_write():
    one = np.ones(1, F32)
    step = Step("CPU", {"a": one, "b": one}, ["c = AddV2 a b"], updates={"a": "c", "b": "c"})
    with pytest.raises(UnsupportedError, match="two ports"):
        step(b=step.variables["a"])
    with pytest.raises(UnsupportedError, match=r"'a' is float32\[1\].*cannot take float32\[3\]"):
        step(b=np.ones(3, F32))
    with pytest.raises(InputError, match="another backend"):
        step(b=adding("INTERPRETER").variables["w"])
    assert step.values() == {"a": 1, "b": 1}


@on_every_backend
def test_a_failed_check_writes_nothing(backend):
    step = checked_step(backend)
    for calls in range(4):
        with pytest.raises(InputError, match="index 3 is not in"):
            step(ids=np.int32([0, 3]))
        assert assert_whole(step) == calls
        step()


@on_both_devices
def test_a_full_gpu_writes_nothing(backend):
    step = checked_step(backend, memory_limit=1)
    with device_of(backend):
        device_of(backend).drop_scratch()
    with pytest.raises(OutOfMemoryError):
        step()
    assert assert_whole(step) == 0


def test_a_failure_among_the_writes_loses_the_state_loudly_until_it_is_written(monkeypatch):
    def fail(*_):
        raise BackendError("the cause")

    step = adding("INTERPRETER")
    with monkeypatch.context() as patch:
        patch.setattr(step.program, "_launch_rest", fail)
        with pytest.raises(StateLost, match="the cause"):
            step()
    for use in step, step.values, lambda: Weights(step.variables.values()):
        with pytest.raises(StateLost):
            use()
    step.variables["w"].write(step.inputs["w"])
    monkeypatch.setattr(device_of("INTERPRETER"), "read", fail)
    with pytest.raises(StateError, match="after it had written") as raised:
        step()
    assert not isinstance(raised.value, BridgeError | StateLost)


@pytest.mark.parametrize("backend", ["CPU", pytest.param("GPU", marks=pytest.mark.gpu)])
def test_ctrl_c_leaves_the_state_old_or_new(backend):
    step = checked_step(backend)
    step()
    counts = [assert_whole(step) for _ in interrupted_everywhere(step)]
    assert {later - earlier for earlier, later in itertools.pairwise(counts)} == {0, 1}


@on_every_backend
def test_threads_lose_no_update(backend):
    step = checked_step(backend)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda _: step(), range(12)))
    assert assert_whole(step) == 12


ROWS = 4096
_SPARSE = {
    "add": ["new = TensorScatterAdd table at values"],
    "update": ["new = TensorScatterUpdate table at values"],
    "both": ["half = TensorScatterUpdate table at values", "new = TensorScatterAdd half at values"],
    "reading its rows": ["rows = GatherV2 table ids axis", "new = TensorScatterAdd table at rows"],
    "skipped": ["maybe = TensorScatterAdd table at values", "new = SelectV2 no maybe table"],
    "not skipped": ["maybe = TensorScatterUpdate table at values", "new = SelectV2 no table maybe"],
    "segment sum": ["dense = UnsortedSegmentSum values ids count", "new = Sub table dense"],
    "scaled": [
        "dense = UnsortedSegmentSum values ids count",
        "step = Mul two dense",
        "new = AddV2 step table",
    ],
}


@on_both_devices
@pytest.mark.parametrize(
    ("case", "dtype"),
    [*((case, F32) for case in _SPARSE), ("add", F16), ("add", U8), ("update", BF16), ("update", I64)],
)
def test_a_scatter_into_state_costs_only_its_rows(backend, case, dtype):
    rng, ids = np.random.default_rng(0), np.int64([7, 0, 7, ROWS - 1, 7])
    inputs = {"table": rng.integers(9, size=(ROWS, 3)).astype(dtype), "ids": ids, "at": ids[:, None]}
    inputs |= {"values": rng.integers(9, size=(5, 3)).astype(dtype), "no": np.array(False)}
    lines = [("axis", np.int32(0)), ("count", np.int32(ROWS)), ("two", np.array(2, dtype)), *_SPARSE[case]]
    step = Step(backend, inputs, lines, updates={"table": "new"})
    (expected,) = Executable(step.subgraph, Options(backend="CPU")).run(list(inputs.values()))
    step()
    np.testing.assert_array_equal(step.values()["table"], expected)
    assert sum(kernel.bytes_moved for kernel in step.program.kernel_of_launch) < ROWS
    assert step.program.scratch_bytes < ROWS


@on_both_devices
def test_tables_whose_updates_read_each_other_are_not_copied(backend):
    ids, tables = np.int32([1, 5, 1]), {name: f32[ROWS, 2].draw(ord(name)) for name in "uvw"}
    lines = [("axis", np.int32(0)), *(f"{name}_rows = GatherV2 {name} ids axis" for name in tables)]
    lines += [f"{a}_new = TensorScatterAdd {a} at {b}_rows" for a, b in ("uv", "vw", "wu")]
    step = Step(
        backend, {"ids": ids, "at": ids[:, None], **tables}, lines, updates={x: f"{x}_new" for x in tables}
    )
    step()
    for a, b in "uv", "vw", "wu":
        np.add.at(expected := tables[a].copy(), ids, tables[b][ids])
        assert_close(step.values()[a], expected)
    assert step.program.scratch_bytes < ROWS
    assert [str(kernel.kind) for kernel in step.program.kernel_of_launch].count("scatter") == 1
