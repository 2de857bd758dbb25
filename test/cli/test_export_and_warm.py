import re
from pathlib import Path

import pytest

import tfbridge
from test.support.bridge import counted
from test.support.command import command, refusal, result
from test.support.numbers import assert_close, f32
from test.support.saved_models import dense, save_function, spec, tf
from tfbridge.backends.base import Settings
from tfbridge.backends.gpu.execution import streaming
from tfbridge.errors import BackendError
from tfbridge.runtime import executable
from tfbridge.runtime.bundle import read
from tfbridge.runtime.compiler import Compiler


@pytest.mark.parametrize("source", ["saved_model", "bundle"])
def test_export_keeps_unknown_sizes_unless_told(source, request):
    model, x = request.getfixturevalue(source), f32[3, 20].draw(0)
    assert result("export", model, "any")["inputs"] == {"x": "float32[?,20]"}
    assert_close(tfbridge.load("any")(x=x)["y"], dense(x))
    assert "Wrote three" in command("export", model, "three", "--shape", "3,?", "--precision", "float16").out
    assert read("three").precision == "float16"
    assert_close(tfbridge.load("three", precision="float32")(x=x)["y"], dense(x))
    with pytest.raises(tfbridge.ShapeError, match="dimension 0 must be 3"):
        tfbridge.load("three")(x[:2])


@pytest.mark.parametrize("flags", [[], ["--shape", "2,4"]], ids=["plain", "fixed_shape"])
def test_the_tensors_that_a_refusal_names_can_be_passed_back(flags):
    model = save_function(Path("m"), lambda x: tf.tanh(tf.raw_ops.DeepCopy(x=x)), spec(None, 4))
    names = dict(re.findall(r"(inputs|outputs): (\S+)", command("export", model, "out", *flags, code=1).err))
    command("export", model, "out", "--feeds", names["inputs"], "--outputs", names["outputs"], *flags)
    x = f32[2, 4].draw(0)
    (y,) = tf.nest.flatten(tfbridge.load("out")(x))
    assert_close(y, tf.tanh(x).numpy())


def test_export_names_the_op_that_it_cannot_hold_and_the_way_around(split_model):
    error = command("export", split_model, "out", code=1).err
    assert "BesselJ0" in error and "--feeds and --outputs" in error
    assert not Path("out").exists()
    command("export", split_model, "out", "--feeds", "bessel")
    a, b = f32[4, 4].draw(0), f32[4, 4].draw(1)
    assert_close(tfbridge.load("out")(bessel=a, x=b)["output_0"], a @ b)


def test_export_does_not_overwrite_its_model(bundle):
    assert "is the model itself" in refusal("export", bundle, bundle)
    assert "is a folder" in refusal("export", bundle, ".")


def test_after_warm_each_shape_finds_its_kernels_whichever_comes_first():
    model = save_function(Path("m.safetensors"), lambda x: tf.math.cumsum(tf.sin(x) * 1.37, 1), spec(None, 5))
    warming = result("warm", model, "--backend", "INTERPRETER", "--shape", "3,5", "--shape", "x=7,5")
    assert [shape["inputs"]["x"] for shape in warming["shapes"]] == ["float32[3,5]", "float32[7,5]"]
    assert warming["shapes"][0]["kernel_compiles"] > 0 and warming["cache"] is None
    before = tfbridge.stats()
    for order in ([3, 7], [7]):
        loaded = tfbridge.load(model, backend="INTERPRETER")
        for batch in order:
            loaded(f32[batch, 5].draw(0))
    after = tfbridge.stats()
    assert (after.cluster_compiles, after.kernel_compiles) == (
        before.cluster_compiles + 3,
        before.kernel_compiles,
    )


@pytest.mark.stored_plans
@pytest.mark.parametrize("name", ["m.safetensors", "saved_model"])
def test_after_warm_a_new_process_serves_a_range_from_stored_plans(name, open_gpu, monkeypatch):
    monkeypatch.setattr("tfbridge.runtime.warming.box.FIXED_MICROSECONDS", 0)
    monkeypatch.setattr("tfbridge.runtime.warming.warm.MOST_CORNERS", 2)
    model = save_function(Path(name), lambda x: tf.nn.softmax(tf.sin(x) * 1.21), spec(None, None))
    open_gpu()
    (warmed,) = result("warm", model, "--backend", "INTERPRETER", "--shape", "1:6, 3 : 20")["shapes"]
    assert warmed["inputs"] == {"x": "float32[1:6,3:20]"} and warmed["programs"] == 4
    open_gpu()
    monkeypatch.setattr(Compiler, "_prepare", lambda *_: pytest.fail("a program was planned"))
    if model.is_dir():
        loaded = tfbridge.function((kept := tf.saved_model.load(str(model))).signatures["serving_default"])
    else:
        loaded = kept = tfbridge.load(model)
    with counted(cluster_runs=4):
        for shape in (2, 17), (6, 20), (1, 4), (5, 3):
            (y,) = tf.nest.flatten(loaded(x=tf.constant(x := f32[shape].draw(0))))
            assert_close(y, tf.nn.softmax(tf.sin(x) * 1.21).numpy())
    del kept


@pytest.mark.parametrize(
    ("verb", "shape", "text"),
    [
        ("warm", "9:2,20", "9:2 does not"),
        ("warm", "0:2,20", "from 1 or more"),
        ("warm", "1:,20", "is not a shape"),
        ("warm", "4,10:20", "fits no input"),
        ("explain", "1:4,20", "Only tfbridge warm takes a range"),
    ],
)
def test_a_wrong_range_is_refused(bundle, verb, shape, text):
    assert text in refusal(verb, bundle, "--shape", shape, code=1 if "fits" in text else 2)


def test_a_warmed_bundle_finds_its_kernels_for_gpu_arrays_too(monkeypatch):
    monkeypatch.setattr(executable, "LEAST_STREAMED_BYTES", 0)
    monkeypatch.setattr(streaming, "STAGED_BYTES_PER_MICROSECOND", 1)
    model = save_function(Path("m.safetensors"), lambda x: tf.sin(x) * 1.73, spec(8, 64))
    assert result("warm", model, "--backend", "INTERPRETER")["shapes"][0]["kernel_compiles"] == 2
    loaded, before = tfbridge.load(model, backend="INTERPRETER"), tfbridge.stats()
    loaded(x := f32[8, 64].draw(0))
    loaded(loaded._executable.backend.upload(x, Settings()))
    assert tfbridge.stats().kernel_compiles == before.kernel_compiles


def test_warm_without_a_gpu_fails(bundle, monkeypatch):
    def no_gpu(options):
        assert options.backend == "GPU"
        raise BackendError("No NVIDIA driver was found.")

    monkeypatch.delenv("TFBRIDGE_BACKEND")
    monkeypatch.setattr("tfbridge.cli.warm.open_backend", no_gpu)
    assert "No NVIDIA driver" in refusal("warm", bundle)


def test_another_model_is_not_overwritten(bundle, tmp_path):
    (tmp_path / "trained.h5").write_text("weights")
    assert "would be lost" in refusal("export", bundle, "trained.h5")
    assert (tmp_path / "trained.h5").read_text() == "weights"
