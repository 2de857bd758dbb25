"""Bundles that write variables. Needs no TensorFlow.

format_2/ holds an exported training step, and beside it a batch, stock TensorFlow's losses for eight steps on
that, and the variables afterwards. Never write them again: add new ones.
"""

import concurrent.futures
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors

import tfbridge
from test.support.command import command
from test.support.full_disk import full_disk
from test.support.interrupts import interrupted_everywhere
from test.support.kernels import on_both_devices
from test.support.numbers import assert_close
from tfbridge.runtime import bundle

STEP = Path(__file__).with_name("format_2") / "training.safetensors"
RECORDED = dict(np.load(STEP.with_suffix(".npz")))
BATCH = RECORDED["ids"], RECORDED["targets"]


def version(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()["version"]


@on_both_devices
def test_it_follows_tensorflow_and_moves_only_its_batch_and_loss(backend):
    step = tfbridge.load(STEP, backend=backend)
    first, before = step(*BATCH), tfbridge.stats()
    assert_close(np.stack([first, *(step(*BATCH) for _ in range(7))]), RECORDED["losses"])
    after = tfbridge.stats()
    assert after.bytes_to_device - before.bytes_to_device == 7 * sum(x.nbytes for x in BATCH)
    assert after.bytes_to_host - before.bytes_to_host == 7 * 4
    assert sorted(step.variables) == ["kernel", "speed", "steps", "table"]
    for name, value in step.variables.items():
        assert_close(value, RECORDED[name])


@on_both_devices
def test_saving_loading_and_going_on_is_like_not_stopping(backend, tmp_path):
    step, batch = tfbridge.load(STEP, backend=backend), [x[2:] for x in BATCH]  # No id comes twice.
    step(*batch)
    step.save(tmp_path / "saved")
    resumed = tfbridge.load(tmp_path / "saved", backend=backend)
    assert [resumed(*batch) for _ in range(3)] == [step(*batch) for _ in range(3)]


def test_variables_are_copies_and_a_failed_call_changes_none():
    step = tfbridge.load(STEP, backend="CPU")
    step.variables["table"].fill(0)
    with pytest.raises(ValueError, match="32 is not in"):
        step(BATCH[0] + 1, BATCH[1])
    assert_close(step(*BATCH), RECORDED["losses"][0, ...])


def test_threads_lose_no_step():
    step = tfbridge.load(STEP, backend="CPU")
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        losses = list(pool.map(lambda _: step(*BATCH), range(8)))
    assert_close(np.sort(losses), np.sort(RECORDED["losses"]))


def test_a_save_that_fails_or_is_interrupted_keeps_a_whole_file(tmp_path):
    step = tfbridge.load(path := shutil.copy(STEP, tmp_path), backend="CPU")
    step(*BATCH)
    with full_disk(), pytest.raises(OSError):
        step.save(path)
    assert Path(path).read_bytes() == STEP.read_bytes()
    moments = interrupted_everywhere(lambda: step.save(path), "/tfbridge/files.py")
    steps = [int(tfbridge.load(path, backend="CPU").variables["steps"]) for _ in moments]
    assert steps == sorted(steps) and set(steps) == {0, 1}


def test_only_a_bundle_with_variables_has_format_2(tmp_path):
    plain = tfbridge.load(STEP.parents[1] / "format_1" / "structure.safetensors", backend="CPU")
    plain.save(tmp_path / "plain")
    assert (version(tmp_path / "plain"), version(STEP), plain.variables) == ("1", "2", {})


@pytest.mark.parametrize("change", [{"weight": "nobody"}, {"output": 99}, {"output": True}, {}])
def test_a_file_with_a_malformed_variable_is_refused(tmp_path, change):
    contents = bundle.read(STEP)
    variables = {**contents.variables, "other": contents.variables["table"]._replace(**change)}
    bundle.write(tmp_path / "bad", replace(contents, variables=variables))
    with pytest.raises(ValueError, match=r"variable|output's number"):
        tfbridge.load(tmp_path / "bad", backend="CPU")


@pytest.mark.parametrize("verb", ["warm", "perf", "explain", "verify"])
def test_a_command_leaves_the_file_alone(tmp_path, verb):
    if verb == "verify":
        pytest.importorskip("tensorflow")
    command(verb, path := shutil.copy(STEP, tmp_path), *["--backend=CPU"] * (verb != "explain"))
    assert Path(path).read_bytes() == STEP.read_bytes()
