"""Runs a rewritten graph after a bare import, and then enables the bridge for eager code alone."""

import sys
from pathlib import Path

import numpy as np

import tfbridge

assert "tensorflow" not in sys.modules

import tensorflow as tf  # noqa: E402

with tf.Graph().as_default(), tf.compat.v1.Session() as session:
    tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(sys.argv[1]).read_bytes()), name="")
    np.testing.assert_array_equal(session.run("y:0", {"x:0": [[1, 2]]}), [[1], [2]])
assert tfbridge.stats().cluster_runs == 1

for _ in range(2):
    tfbridge.enable(backend="CPU")
    tf.ones([2, 2]) @ tf.ones([2, 2])
    tfbridge.disable()
