"""What needs a process of its own. The checks are in the scripts of programs/."""

import json
import socket

import tensorflow as tf

import tfbridge
from test.support.bridge import finish, start_program


def test_a_fresh_process_runs_a_rewritten_graph_and_hears_once_that_eager_code_is_not_bridged(tmp_path):
    with tf.Graph().as_default() as graph:
        tf.transpose(tf.compat.v1.placeholder(tf.float32, [1, 2], name="x"), name="y")
    path = tmp_path / "graph.pb"
    path.write_bytes(tfbridge.rewrite(graph.as_graph_def(), "y", backend="CPU").SerializeToString())
    assert finish(start_program("fresh_process.py", path)).count("no graph reached it") == 1


def test_nothing_hangs_or_crashes():
    output = finish(start_program("deadlocks.py"))
    assert "the last handler ran" in output and "Traceback" not in output, output


def test_mirrored_strategy():
    assert "trained" in finish(start_program("distributed.py"))


def test_multi_worker_mirrored_strategy():
    with socket.create_server(("localhost", 0)) as first, socket.create_server(("localhost", 0)) as second:
        cluster = {"worker": [f"localhost:{server.getsockname()[1]}" for server in (first, second)]}
    configs = [json.dumps({"cluster": cluster, "task": {"type": "worker", "index": i}}) for i in range(2)]
    workers = [start_program("distributed.py", TF_CONFIG=config, no_proxy="localhost") for config in configs]
    assert finish(*workers).count("trained") == 2
