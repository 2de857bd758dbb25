"""Every op that takes a variable, against TensorFlow's own kernel."""

import re

import numpy as np
import pytest
import tensorflow as tf
from tensorflow.python.framework import kernels, op_def_registry

from test.support.bridge import counted
from test.support.numbers import assert_close
from test.support.resident import place_of, stock
from tfbridge.bridge.normalize.writes.formulas import FORMULAS

OTHER_RESOURCES = re.compile(
    "BoostedTrees|Dataset|Iterator|Summary|ImportEvent|Table|Queue|Reader|Rpc|Stack|TensorArray|Accumulator"
    "|Collective|Mutex|SeedGenerator|MemoryCache|ResourceHandle|Resource(Create|Initialized|Using)Op|Xla(?!.*ND)"
)
TOUCH_NO_DATA = {
    "AssignVariableOp",
    "DestroyResourceOp",
    "DisableCopyOnRead",
    "ReadVariableOp",
    "VarIsInitializedOp",
    "VariableShape",
    "_ReadVariablesOp",
}


def _devices(op):
    return {kernel.device_type for kernel in kernels.get_registered_kernels_for_op(op).kernel}


def _variable_ops():
    """Those that run on the CPU and take a resource of no other kind."""
    known = kernels.get_all_registered_kernels().kernel
    definitions = map(op_def_registry.get, {kernel.op for kernel in known if kernel.device_type == "CPU"})
    takers = (d.name for d in definitions if d and any(a.type == tf.resource for a in d.input_arg))
    return sorted(name for name in takers if not OTHER_RESOURCES.search(name))


OPS = sorted(set(_variable_ops()) - TOUCH_NO_DATA)


def test_no_op_that_takes_a_variable_lacks_a_kernel():
    assert len(OPS) > 50
    assert [op for op in OPS if "BRIDGE" not in _devices(op)] == []
    assert [op for op in TOUCH_NO_DATA if "DEFAULT" not in _devices(op)] == []


def _arguments(op):
    """Valid operands, with arrays in the place of variables."""
    rng = np.random.default_rng(0)

    def positive(*shape):
        return rng.uniform(0.5, 1, shape).astype(np.float32)

    state, shape = np.int64([1, 2, 3]), np.int64([2, 3])
    if op.startswith(("Stateful", "Rng")):
        algorithm = {"resource": state, "algorithm": np.int64(1), "shape": shape}
        return {
            "RngSkip": {"resource": state, "algorithm": np.int64(1), "delta": np.int64(5)},
            "RngReadAndSkip": {"resource": state, "alg": np.int32(1), "delta": np.uint64(5)},
            "StatefulStandardNormal": {"resource": state, "shape": shape},
            "StatefulUniformInt": algorithm | {"minval": np.int64(0), "maxval": np.int64(99)},
            "StatefulRandomBinomial": algorithm
            | {"shape": [2, 3], "counts": 9 * positive(3), "probs": positive(3) / 2},
        }.get(op, algorithm)
    tiles = {"num_concats": [2, 1], "inputs": [positive(2, 3)] * 2, "resource": positive(4, 3)}
    bounds = {"begin": [1], "end": [3], "strides": [1]}
    special = {
        "ResourceCountUpTo": {"resource": np.int64(3), "limit": 9, "T": tf.int64},
        "ResourceStridedSliceAssign": {"ref": positive(4, 3), "value": positive(2, 3), **bounds},
        "ReadVariableXlaSplitND": {"resource": positive(4, 3), "T": tf.float32, "N": 2, "num_splits": [2, 1]},
        "AssignVariableXlaConcatND": tiles,
    }
    if op in special:
        return special[op]
    rows = 2 if "Sparse" in op or "Scatter" in op else 4
    known = {
        "indices": np.int32([[3], [1]] if "Nd" in op else [3, 1]),
        "global_step": np.int64(2),
        "lr_power": np.float32(-0.5),
        "mg": positive(4, 3) / 9,
        "ms": positive(4, 3) + 1,
    } | {name: positive(rows, 3) for name in ("grad", "delta", "updates", "value")}
    inputs = op_def_registry.get(op).input_arg
    given = {
        a.name: known.get(a.name, positive(4, 3) if a.type == tf.resource else positive() / 9) for a in inputs
    }
    return given | ({"dtype": tf.float32} if "Gather" in op else {})


def _unshare(variable):
    """TensorFlow's StatefulRandomBinomial loses its update if anything else holds the variable's tensor.

    The thread that assigned the first value may still hold it. An update in place copies a shared tensor.
    """
    variable.assign_add(np.zeros(variable.shape, variable.dtype.as_numpy_dtype), read_value=False)


def _run(op, wrap, holds_reads=True):
    arguments = _arguments(op)
    names = [each.name for each in op_def_registry.get(op).input_arg if each.type == tf.resource]
    variables = {name: tf.Variable(arguments[name]) for name in names}
    earlier = []
    for variable in variables.values():
        if holds_reads:
            earlier.append(variable.read_value())
        else:
            _unshare(variable)

    def call():
        results = getattr(tf.raw_ops, op)(**arguments | {name: v.handle for name, v in variables.items()})
        return [x for x in tf.nest.flatten(results) if tf.is_tensor(x)]

    call = wrap(call)
    results = [*call(), *call(), *variables.values()]
    kept = all(np.array_equal(read, arguments[name]) for read, name in zip(earlier, names))
    return [x.numpy() for x in results], ({place_of(variable) for variable in variables.values()}, kept)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["eager", "function"])
@pytest.mark.parametrize("op", [op for op in OPS if not op_def_registry.get(op).HasField("deprecation")])
def test_an_op_gives_tensorflow_s_values_and_leaves_earlier_reads_alone(op, wrap):
    with stock():
        expected, _ = _run(op, lambda f: f, holds_reads=False)
    with counted() as added:
        results, (places, earlier_reads_are_kept) = _run(op, wrap)
    assert places == {"BRIDGE:0"} and earlier_reads_are_kept
    assert added.cluster_runs >= 2 or not (op in FORMULAS or op.startswith("ResourceGather"))
    for result, wanted in zip(results, expected, strict=True):
        assert_close(np.asarray(result), np.asarray(wanted))


def test_a_generator_s_binomials_move_on():
    generator = tf.random.Generator.from_seed(1)
    first, second = (generator.binomial([20], 50.0, 0.5).numpy() for _ in range(2))
    assert place_of(generator.state) == "BRIDGE:0" and first.tolist() != second.tolist()


@pytest.mark.parametrize(
    "dtype", [np.float16, np.float64, np.int64, np.uint8, np.complex64, tf.bfloat16.as_numpy_dtype]
)
def test_other_types(dtype):
    variable = tf.Variable(np.ones([3, 2], dtype))
    variable.assign_add(np.ones([3, 2], dtype))
    variable[1].assign(np.zeros(2, dtype))
    np.testing.assert_array_equal(tf.gather(variable, [1, 2]), np.array([[0, 0], [2, 2]], dtype))


def test_a_variable_of_bools():
    variable = tf.Variable([True, True])
    variable[1].assign(False)
    assert variable.numpy().tolist() == [True, False]


def test_an_empty_variable():
    variable = tf.Variable(np.zeros([0, 3], np.float32))
    variable.assign_add(np.zeros([0, 3], np.float32))
    assert tf.function(lambda: variable.assign_sub(variable * 2) + 1)().shape == (0, 3)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda v: tf.gather(v, [9]),
        lambda v: v.scatter_add(tf.IndexedSlices(tf.ones([2, 2]), [0, 9])),
        lambda v: tf.raw_ops.AssignAddVariableOp(resource=v.handle, value=tf.ones([5])),
        lambda v: v[1].assign(tf.ones([7])),
    ],
)
def test_bad_operands_are_invalid_arguments_and_change_nothing(misuse):
    variable = tf.Variable(tf.ones([3, 2]))
    with pytest.raises(tf.errors.InvalidArgumentError):
        misuse(variable)
    np.testing.assert_array_equal(variable, np.ones([3, 2]))
