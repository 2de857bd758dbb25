"""Runs a program through each of the bridge's ways in, or the same way in stock TensorFlow."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np
import tensorflow as tf

import tfbridge
from test.fuzz.building import trace
from tfbridge.errors import InputError

ERRORS = tf.errors.OpError, InputError


class NotTraced(Exception):
    """TensorFlow refused the program's shapes or dtypes, so it never reached the bridge."""


def _specs(program):
    return [tf.TensorSpec(feed.declared, feed.value.dtype) for feed in program.feeds.values()]


def _arrays(program):
    return [feed.value for feed in program.feeds.values()]


def _python_function(program):
    """A function of the feeds, and the variables that it uses."""
    variables = {name: tf.Variable(value) for name, value in program.variables.items()}

    def graph(*feeds):
        handles = {name: variable.handle for name, variable in variables.items()}
        try:
            return trace(program.main, dict(zip(program.feeds, feeds)) | handles)
        except (TypeError, ValueError, tf.errors.InvalidArgumentError) as error:
            raise NotTraced(str(error)) from None

    return graph, list(variables.values())


def _tf_function(program):
    return tf.function(_python_function(program)[0], _specs(program), autograph=False)


def _calls(program, call):
    """Each call's results, up to the first that gives an error in their place."""
    outcomes = []
    try:
        for _ in range(program.calls):
            outcomes.append([np.asarray(x.numpy() if tf.is_tensor(x) else x) for x in call()])
    except ERRORS as error:
        outcomes.append(error)
    return outcomes


def plugin(program, options):
    function = _tf_function(program)
    with contextlib.ExitStack() as stack:
        if options:
            tfbridge.enable(**options, offload="all")
            stack.callback(tfbridge.disable)
        return _calls(program, lambda: function(*_arrays(program)))


def resident(program, options):
    """For a process that has had the device from its start. Every other feed lies on it already."""
    function = _tf_function(program)
    with contextlib.ExitStack() as stack:
        if options:
            tfbridge.enable(**options, resident=True)
            stack.callback(tfbridge.disable)
        with tf.device("BRIDGE:0"):
            feeds = [tf.identity(x) if number % 2 == 0 else x for number, x in enumerate(_arrays(program))]
        return _calls(program, lambda: function(*feeds))


def function(program, options):
    function = tfbridge.function(_tf_function(program), **options) if options else _tf_function(program)
    return _calls(program, lambda: function(*_arrays(program)))


def session(program, options):
    with tf.Graph().as_default() as graph:
        body, variables = _python_function(program)
        feeds = [tf.compat.v1.placeholder(spec.dtype, spec.shape) for spec in _specs(program)]
        # Only a function puts writes and asserts in order.
        has_effects = any(step.has_effect and step.op != "NoOp" for step in program.main.steps)
        results = (tf.function(body, autograph=False) if has_effects else body)(*feeds)
    with tfbridge.Session(graph=graph, **options) if options else tf.compat.v1.Session(graph=graph) as opened:
        if variables:
            opened.run([variable.initializer for variable in variables])
        return _calls(program, lambda: opened.run(results, dict(zip(feeds, _arrays(program)))))


def export(program, path):
    tfbridge.export(_tf_function(program), path, precision=program.precision)


def bundle(program, options):
    """The one way that Grappler does not touch, so ops that it would remove reach their translators."""
    if not options:
        return function(program, options)
    with tempfile.TemporaryDirectory() as directory:
        export(program, Path(directory, "graph.safetensors"))
        model = tfbridge.load(Path(directory, "graph.safetensors"), **options)
    return _calls(program, lambda: model(*_arrays(program)))


WAYS = {way.__name__: way for way in (plugin, function, session, bundle)}
"""Without `resident`, which cannot share a process with these."""
