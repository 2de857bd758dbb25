import json
from pathlib import Path

import pytest

from test.support.command import process, refusal

pytest.importorskip("tensorflow")

PROGRAM = """
import os, sys
assert __name__ == "__main__" and "tensorflow" not in sys.modules
import neighbour
import tensorflow as tf
tf.config.threading.set_intra_op_parallelism_threads(1)  # Fails once TensorFlow has started.

square = tf.function(lambda x: tf.linalg.sqrtm(x @ x), autograph=False)
for _ in range(3):
    y = square(2 * tf.eye(2))
print(sys.argv, y.numpy().tolist())
sys.exit(7)
"""


def test_a_program_runs_on_the_bridge_and_keeps_its_arguments_output_and_exit_code():
    Path("app").mkdir()
    Path("app/main.py").write_text(PROGRAM)
    Path("app/neighbour.py").touch()
    outcome = process("run", "--offload", "all", "app/main.py", "--json", "-h", code=7)
    assert outcome.out == "['app/main.py', '--json', '-h'] [[2.0, 0.0], [0.0, 2.0]]\n"
    summary = " ".join(outcome.err.split())
    assert "1 of 2 compute ops were offloaded" in summary
    assert "Backend CPU Cluster runs 3 " in summary
    assert "1 MatrixSquareRoot tfbridge has no translator" in summary


@pytest.mark.parametrize(("flags", "runs"), [(["--strict"], 1), (["--strict", "--offload", "profitable"], 0)])
def test_strict_offloads_small_calls_too(flags, runs):
    Path("main.py").write_text("import tensorflow as tf\ntf.function(lambda x: x @ x)(tf.eye(2))")
    assert f"Cluster runs {runs} " in " ".join(process("run", *flags, "main.py").err.split())


@pytest.mark.parametrize(("flags", "runs"), [([], 1), (["--offload", "profitable"], 0)])
def test_update_config_offloads_small_calls_as_it_does_after_enable(flags, runs):
    Path("main.py").write_text(
        "import tensorflow as tf, tfbridge\n"
        "tfbridge.update_config(tf.compat.v1.ConfigProto())\n"
        "tf.function(lambda x: x @ x)(tf.eye(2))"
    )
    assert f"Cluster runs {runs} " in " ".join(process("run", *flags, "main.py").err.split())


def test_a_programs_error_is_its_own():
    Path("main.py").write_text("open('absent')")
    traceback, brace, summary = process("run", "--json", "main.py", code=1).err.partition("{")
    assert traceback.splitlines()[1] == f'  File "{Path.cwd()}/main.py", line 1, in <module>'
    assert traceback.splitlines()[-1].startswith("FileNotFoundError")
    assert json.loads(brace + summary)["graphs"] == 0


def test_a_script_must_be_named():
    assert "SCRIPT is missing" in refusal("run", code=2)
    assert "without `python`" in refusal("run", "python", "main.py")


def test_a_program_is_still_main_in_its_exit_handlers():
    Path("main.py").write_text(
        "import atexit, pickle\n"
        "class State: pass\n"
        "atexit.register(lambda: print(type(pickle.loads(pickle.dumps(State()))).__name__, __file__))"
    )
    assert process("run", "main.py").out == f"State {Path.cwd()}/main.py\n"
