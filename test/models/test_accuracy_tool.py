"""The accuracy tool passes what is right, fails what is wrong, and checks without TensorFlow."""

import json
import os
import shutil
import subprocess
import sys

import keras
import numpy as np
import pytest
import tensorflow as tf

from tools import accuracy
from tools.models import checking, stored
from tools.models.definition import Model
from tools.models.exporting import export
from tools.models.plugin import plugin_error
from tools.models.recipes import Input, Size
from tools.models.workers import run_each

IMAGE = Input("image", "image", (8, 8, 3))


def small_model(*last_layers, **options):
    layers = keras.layers.Conv2D(16, 3), keras.layers.BatchNormalization(), *last_layers
    return Model(keras.Sequential([keras.Input(IMAGE.shape), *layers]), [IMAGE], **options)


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    directory, model = tmp_path_factory.mktemp("models"), small_model(stablehlo_sizes=[Size(2)])
    export(model, directory / "small")
    return directory, model


@pytest.fixture
def directory(exported, tmp_path):
    return shutil.copytree(exported[0], tmp_path / "models")


def edit_recipe(folder, edit):
    recipe = json.loads((folder / stored.RECIPE).read_text())
    edit(recipe)
    (folder / stored.RECIPE).write_text(json.dumps(recipe))


def test_weights_are_left_out_and_drawn_again(exported):
    directory, model = exported
    assert not stored.bundle.read(directory / "small" / stored.BUNDLE).weights
    for drawn, variable in zip(stored.load_variables(directory, "small"), model.variables, strict=True):
        np.testing.assert_array_equal(drawn, variable.numpy())
    [image] = stored.draw_inputs(directory, "small", batch=5)
    [output] = stored.load_stored(directory, "small", backend="CPU")(image)
    np.testing.assert_allclose(output, model(image)[0], atol=1e-5)
    assert "tensor<2x8x8x3xf32>" in stored.load_stablehlo(directory, "small", batch=2)


def test_other_weights_than_the_exported_ones_are_noticed(directory):
    edit_recipe(directory / "small", lambda recipe: recipe["variables"][0]["draw"].update(seed=99))
    with pytest.raises(ValueError, match="kernel' of small is not the one that was exported"):
        stored.load_stored(directory, "small")


def test_check_needs_no_tensorflow_and_goes_on_after_a_failure(directory, tmp_path):
    for name in ("damaged", "wrong"):
        shutil.copytree(directory / "small", directory / name)
    (directory / "damaged" / stored.BUNDLE).write_bytes(b"not a bundle")
    edit_recipe(directory / "wrong", lambda recipe: recipe["inputs"][0].update(spread=1.001))
    (tmp_path / "tensorflow.py").write_text("raise SystemExit('TensorFlow was imported')")

    options = ["--backend", "cpu", "--jobs", "2", "--json", tmp_path / "results.json"]
    command = [sys.executable, accuracy.__file__, "check", directory, *options]
    run = subprocess.run(command, env=os.environ | {"PYTHONPATH": tmp_path}, capture_output=True, text=True)

    assert run.returncode == 1, run.stderr
    damaged, small, wrong = json.loads((tmp_path / "results.json").read_text())
    assert [each["result"] for each in (damaged, small, wrong)] == ["FAILED", "PASSED", "FAILED"]
    assert small["error"] < 1e-5 < wrong["error"]
    assert "damaged: BundleError: Cannot load the bundle" in run.stdout
    assert "wrong: Its error as a bundle is" in run.stdout


def test_the_exit_status_is_zero_when_all_pass(directory, capsys):
    assert accuracy.main(["check", str(directory), "--backend", "CPU"]) == 0
    header, _, row = (
        [cell.strip() for cell in line.split("|")] for line in capsys.readouterr().out.splitlines()
    )
    expected = {"Model": "small", "Offloaded": "100.0%", "Clusters": "1", "Kernels": "1", "Result": "PASSED"}
    assert expected.items() <= dict(zip(header, row)).items()


class EndsItsProcess(str):
    """A name that ends the worker which unpickles it, as a crash in a driver would."""

    def __reduce__(self):
        return os._exit, (1,)


def test_a_crash_costs_only_its_own_model():
    results = run_each(checking.Result, [EndsItsProcess("first"), "second"], jobs=1)
    assert {result.model: result.faults for result in results} == {
        "first": ["Its process crashed."],
        "second": [],
    }


def test_a_model_that_ignores_its_input_fails(tmp_path):
    export(small_model(keras.layers.Rescaling(1e-4, offset=1)), tmp_path / "deaf")
    [fault] = checking.check(tmp_path, "deaf", "CPU", None).faults
    assert "a small error proves nothing" in fault


def test_a_model_that_cannot_be_judged_or_is_split_fails(directory):
    changes = {"clusters": 2, "fallbacks": ["Qr 'qr': no translator"], "stock_errors": {"float32": 0.02}}
    edit_recipe(directory / "small", lambda recipe: recipe.update(changes))
    kept, split, chaotic = checking.check(directory, "small", "CPU", None).faults
    assert "Qr 'qr'" in kept and "2 clusters" in split and "too large to judge by" in chaotic


def test_an_op_that_the_plugin_leaves_to_tensorflow_fails(directory):
    model = small_model(select=lambda x: tf.raw_ops.BesselJ0(x=x))
    with pytest.raises((RuntimeError, tf.errors.OpError), match="BesselJ0"):
        plugin_error(model, directory, "small", backend="CPU")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["check"], "check needs a directory"),
        (["check", "no/such/folder"], "holds no models"),
        (["--models", "resnet5"], "there is no model 'resnet5'"),
        (["--jobs", "0"], "--jobs must be 1 or more"),
    ],
)
def test_bad_arguments_are_named(arguments, message, capsys):
    with pytest.raises(SystemExit, match="2"):
        accuracy.main(arguments)
    assert message in capsys.readouterr().err
