"""Holds the bridge to stock TensorFlow, on each backend of the option --backends."""

import collections
import contextlib
import hashlib
import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import tfbridge
from test.support.numbers import draw
from test.support.recordings import RUN, Recording, leaves

tf = pytest.importorskip("tensorflow")

_REFUSALS = (
    ValueError,
    tf.errors.InvalidArgumentError,
    tf.errors.OutOfRangeError,
    tf.errors.UnimplementedError,
    tf.errors.InternalError,  # TruncateDiv's and TruncateMod's division by zero.
)
_recordings_by_test = collections.Counter()


def check(fn, *inputs, kernels=None, tolerance=None, dynamic=False, tf32=False, seed=0, reference=None):
    """Assert that the bridge runs all of `fn` and gives TensorFlow's answer. Returns the bridge's answer.

    Args:
      fn: Takes a tensor for each input, and returns a tensor or a nest of them.
      inputs: Random specs or arrays.
      kernels: The most launches that the GPU's plan may have.
      tolerance: The relative error allowed, in place of each dtype's own.
      dynamic: Whether to trace with unknown sizes.
      tf32: TensorFlow's TF32 switch during the export.
      seed: What the Random specs are drawn from.
      reference: What TensorFlow runs in place of `fn`, where its CPU has no kernel or a less exact one.
    """
    arrays = draw(inputs, seed)
    tensors = [tf.constant(x) for x in arrays]
    # NumPy cannot convert a bfloat16 scalar tensor by itself.
    expected = [np.asarray(y.numpy() if tf.is_tensor(y) else y) for y in leaves((reference or fn)(*tensors))]
    assert expected, "the function returns nothing to compare"
    specs = [tf.TensorSpec([None] * x.ndim if dynamic else x.shape, x.dtype) for x in arrays]
    with _exported(fn, specs, tf32) as bundle:
        result = _replay(Recording(bundle, list(inputs), expected, tolerance, seed=seed))
    if kernels is not None:
        report = tfbridge.explain(_traceable(fn), *tensors)
        assert len(report.kernels) <= kernels, f"{len(report.kernels)} launches, not {kernels}:\n{report}"
    return result


def check_error(fn, *inputs, match=()):
    """Assert that TensorFlow refuses the inputs, and that the bridge does, with each text of `match`.

    The trace knows no ranks, so that the fault is left for the run. Pass a faulty axis or shape as an input:
    TensorFlow may refuse a constant one while tracing. Returns the bridge's message.
    """
    arrays = draw(inputs)
    with pytest.raises(_REFUSALS):
        fn(*map(tf.constant, arrays))
    texts = [match] if isinstance(match, str) else list(match)
    with _exported(fn, [tf.TensorSpec(None, x.dtype) for x in arrays], tf32=False) as bundle:
        return _replay(Recording(bundle, list(inputs), error=texts))


def _traceable(fn):
    # AutoGraph would take longer than all the rest of a check.
    return tf.function(lambda *tensors: fn(*tensors), autograph=False)


@contextlib.contextmanager
def _exported(fn, specs, tf32):
    switch = tf.config.experimental
    was_on = switch.tensor_float_32_execution_enabled()
    with tempfile.TemporaryDirectory() as directory:
        bundle = Path(directory, "case.safetensors")
        switch.enable_tensor_float_32_execution(tf32)
        try:
            tfbridge.export(_traceable(fn), bundle, input_signature=specs)
        finally:
            switch.enable_tensor_float_32_execution(was_on)
        yield bundle


def _replay(recording):
    results = [recording.replay(backend) for backend in RUN.backends]
    if RUN.record:  # Only now, since a test may expect the bridge to refuse it.
        recording.save(RUN.record / _next_file_name())
    return results[0]


def _next_file_name():
    test = os.environ["PYTEST_CURRENT_TEST"].rpartition(" ")[0]
    _recordings_by_test[test] += 1
    readable = re.sub(r"[^A-Za-z0-9]+", "_", test.rpartition("/")[2].replace(".py::test", ""))[:120]
    return f"{readable}-{hashlib.sha256(test.encode()).hexdigest()[:6]}-{_recordings_by_test[test]}.npz"
