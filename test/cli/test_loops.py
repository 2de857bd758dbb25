"""What explain and perf say of a loop."""

import numpy as np
import pytest

import tfbridge
from test.support.command import command, result
from test.support.saved_models import save_function, spec, tf


def shrinking(x):
    """Five turns for ones. Every other turn also takes a product."""

    def turn(i, x):
        x = tf.cond(i % 2 == 0, lambda: tf.matmul(x, x, name="square") / x / 4, lambda: x, name="even")
        return i + 1, x / 2

    return tf.while_loop(lambda i, x: tf.reduce_max(x) > 0.05, turn, (0, x), name="shrink")[1]


@pytest.fixture(scope="module")
def looping(tmp_path_factory):
    folder = tmp_path_factory.mktemp("looping")
    np.savez(folder / "ones.npz", x=np.ones((4, 4), "float32"))
    return save_function(folder / "model.safetensors", shrinking, spec(4, 4)), "--inputs", folder / "ones.npz"


def test_explain_lists_a_body_s_kernels_once_under_its_loop(looping):
    (cluster,) = result("explain", *looping, "--offload", "all")["clusters"]
    (product,) = (kernel for kernel in cluster["kernels"] if kernel["kind"] == "product")
    assert [each["kind"].split()[0] for each in product["within"]] == ["loop", "branch"]
    assert product["within"][0]["tf_node"].endswith("shrink") and not cluster["kernels"][0]["within"]
    for text in (
        command("explain", *looping).out,
        str(tfbridge.explain(shrinking, tf.ones([4, 4]), offload="all")),
    ):
        assert text.index(" loop ") < text.index("| branch") < text.index("| | product")


def test_perf_counts_the_turns_and_times_one(looping):
    flags = "--backend", "INTERPRETER", "--calls", "1", "--nobaselines"
    (cluster,) = result("perf", *looping, *flags)["clusters"]
    (loop,) = cluster["loops"]
    assert loop["turns"] == 5 and loop["turn_us"] > 0
    assert [kernel["runs"] for kernel in cluster["kernels"] if kernel["kind"] == "product"] == [3]
    assert "A turn" in command("perf", *looping, *flags).out
