"""No command writes over what it reads, or leaves half a file."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from test.support import saved_models as saved
from test.support.command import ROOT, command, refusal
from test.support.full_disk import full_disk
from test.support.saved_models import tf, v1

WRITERS = {
    "export": lambda model, path: ["export", model, path],
    "explain": lambda model, path: ["explain", model, "--html", path],
    "perf": lambda model, path: ["perf", model, "--calls=1", "--nobaselines", "--trace", path],
}
each_writer = pytest.mark.parametrize("writer", WRITERS.values(), ids=WRITERS)


def names_of(file):
    """Its own name, a link and a hard link."""
    for name in ("link", "hard"):
        Path(name).unlink(missing_ok=True)
    os.symlink(file, "link")
    os.link(os.path.realpath(file), "hard")
    return file, "link", "hard"


def assert_guarded(writer, model, files, *flags):
    assert files
    for file in files:
        for name in names_of(file):
            assert "Name another file to write" in refusal(*writer(model, name), *flags)


@each_writer
def test_no_file_of_a_saved_model_is_written_over(writer, saved_model):
    shutil.copytree(saved_model, "all/3")
    Path("all/3/assets/words.txt").write_text("a")
    Path("all/3/variables").rename("elsewhere")
    Path("all/3/variables").symlink_to("../../elsewhere")
    Path("elsewhere/circle").symlink_to(".")
    files = [path for folder in ("all", "elsewhere") for path in Path(folder).rglob("*.*")]
    assert_guarded(writer, "all", files)


@each_writer
def test_no_file_of_a_checkpoint_is_written_over(writer, tmp_path):
    model = saved.save_checkpoint(tmp_path / "step[1]", lambda: saved.dense_graph(saved.resource_variable))
    assert_guarded(writer, model, [*Path().glob("step*"), "checkpoint"])


def test_the_vocabulary_of_a_frozen_graph_is_not_written_over(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [2], "x")
        return x * tf.strings.to_number(tf.io.read_file("scale.txt"))

    Path("scale.txt").write_text("3")
    assert_guarded(WRITERS["explain"], saved.write_graph(tmp_path / "m.pb", build), ["scale.txt"])


@pytest.mark.parametrize("name", ["explain", "perf"])
def test_the_inputs_are_not_written_over(name, bundle):
    np.savez("x.npz", x=np.ones((2, 20), np.float32))
    assert_guarded(WRITERS[name], bundle, ["x.npz"], "--inputs", "x.npz")


@each_writer
def test_a_result_may_lie_beside_the_model_and_keeps_its_mode_and_link(writer, saved_model):
    shutil.copytree(saved_model, "m")
    Path("m/result").touch(0o600)
    Path("link").symlink_to("m/result")
    command(*writer("m", "link"))
    status = Path("m/result").stat()
    assert Path("link").is_symlink() and status.st_size and status.st_mode & 0o777 == 0o600


@each_writer
def test_a_full_disk_gives_one_line_and_keeps_the_old_file(writer, bundle):
    Path("out").mkdir()
    Path("out/result").write_text("old")
    with full_disk():
        line = refusal(*writer(bundle, "out/result"))
    assert line == "tfbridge: out/result: File too large."
    assert [each.read_text() for each in Path("out").iterdir()] == ["old"]


def redirected(path, *arguments, before="pass"):
    program = f"import sys; from tfbridge.cli import main; {before}; sys.exit(main())"
    with open(path, "w") as output:
        done = subprocess.run(
            [sys.executable, "-c", program, *map(str, arguments)],
            env=os.environ | {"PYTHONPATH": str(ROOT)},
            stdout=output,
            stderr=subprocess.PIPE,
            text=True,
        )
    assert done.returncode == 1
    (line,) = done.stderr.splitlines()
    return line


def test_two_results_do_not_go_to_one_file(bundle):
    assert "standard output goes" in redirected("out", "explain", bundle, "--html", "out")


def test_standard_output_on_a_full_disk_gives_one_line(bundle):
    full = (
        "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (8, 8)); sys.dont_write_bytecode = True"
    )
    assert "Cannot write to standard output" in redirected("out", "explain", bundle, "--json", before=full)
