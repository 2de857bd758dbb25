"""Turns a program's steps into TensorFlow's raw ops."""

import functools
import inspect

import tensorflow as tf
from tensorflow.compiler.tf2xla.ops import gen_xla_ops
from tensorflow.python.framework import op_def_registry

from test.fuzz.program import mapped


def _raw(op):
    return getattr(gen_xla_ops if op.startswith("Xla") else tf.raw_ops, op)


@functools.cache
def _input_names(op):
    """Python renames some inputs, such as Sum's reduction_indices."""
    names = list(inspect.signature(_raw(op)).parameters)
    return names[: len(op_def_registry.get(op).input_arg)]


def apply(op, inputs, attrs, name=None):
    """Run or trace one raw op, and return the list of its outputs."""
    # A program holds qint8 and its kin as plain integers.
    if op == "Dequantize":
        inputs = [tf.bitcast(inputs[0], f"q{tf.as_dtype(inputs[0].dtype).name}"), *inputs[1:]]
    result = _raw(op)(**dict(zip(_input_names(op), inputs, strict=True)), **attrs, name=name)
    if op == "QuantizeV2":
        return [tf.bitcast(result[0], result[0].dtype.name[1:]), *result[1:]]
    if result is None or isinstance(result, tf.Operation):
        return []
    return tf.nest.flatten(result)


def trace(body, tensors):
    """Add a body to the current graph and return its results. `tensors` holds what it reads, by number."""
    tensors = dict(tensors)
    for step in body.steps:
        inputs, name = mapped(tensors.get, step.inputs), f"step{step.number}_"
        if step.op == "Const":
            outputs = [tf.constant(step.attrs["value"], name=name)]
        elif step.op == "NoOp":
            with tf.control_dependencies(inputs):
                gate = tf.no_op(name)
            with tf.control_dependencies([gate]):
                outputs = [tf.raw_ops.Identity(input=inputs[0])]
        elif step.op == "While":
            outputs = _loop(step, inputs, tensors, name)
        elif step.bodies:
            branches = [functools.partial(trace, branch, tensors) for branch in step.bodies]
            choose, arguments = (tf.cond, branches) if step.op == "If" else (tf.switch_case, [branches])
            outputs = tf.nest.flatten(choose(inputs[0], *arguments, name=name))
        else:
            outputs = apply(step.op, inputs, step.attrs, name)
        tensors.update(zip(step.outputs, outputs))
    return [tensors[name] for name in body.results]


def _loop(step, inputs, tensors, name):
    (trips, *carried), (body,) = inputs, step.bodies
    start = [tf.constant(0), *carried]

    def iterate(*values):
        results = trace(body, tensors | dict(zip(body.parameters, values)))
        for result, value in zip(results, values[1:]):
            result.set_shape(value.shape)
        return [tf.raw_ops.AddV2(x=values[0], y=1), *results]

    forgets = step.attrs["forgets_shapes"]
    shapes = [tf.TensorShape(None) if forgets and i else x.shape for i, x in enumerate(start)]
    return tf.while_loop(lambda i, *_: tf.raw_ops.Less(x=i, y=trips), iterate, start, shapes, name=name)[1:]
