"""Every kind of MODEL gives the same numbers, and every wrong file gets one line."""

import codecs
import shutil
import sys
import zipfile
from functools import partial

import numpy as np
import pytest

import tfbridge
from test.support import saved_models as saved
from test.support.command import command, refusal, result
from test.support.numbers import assert_close, f32
from test.support.saved_models import PIN, dense, dense_graph, tf, v1
from tfbridge.cli.names import short

X = f32[3, 20].draw(0)


def exported(model, *flags, inputs=(X,)):
    """The outputs of the bundle that `tfbridge export` makes of a model."""
    command("export", model, "out.safetensors", *flags)
    return tf.nest.flatten(tfbridge.load("out.safetensors")(*inputs))


def keras_file(folder, name, saved_as=None, **settings):
    saved.keras_dense().save(folder / (saved_as or name), **settings)
    return (folder / (saved_as or name)).rename(folder / name)


def versions(folder):
    saved.save_function(folder / "all/9", lambda x: -x, saved.spec(None, 20))
    saved.save_dense(folder / "all/10")
    return folder / "all"


def training_checkpoint(folder):
    def build():
        _, y = dense_graph(saved.reference_variable, saved.LOCAL_PIN)
        v1.train.AdamOptimizer().apply_gradients(
            zip(tf.gradients(y, v1.trainable_variables()), v1.trainable_variables())
        )
        v1.summary.histogram("activations", y)

    return saved.save_checkpoint(folder / "model.ckpt-100", build)


KINDS = {
    "SavedModel": lambda folder: saved.save_dense(folder / "m"),
    "its saved_model.pb": lambda folder: saved.save_dense(folder / "m") / "saved_model.pb",
    "numbered versions": versions,
    "pinned SavedModel": lambda folder: saved.save_dense(folder / "m", PIN),
    "TF1 SavedModel": lambda folder: saved.save_v1(
        folder / "m", partial(dense_graph, saved.reference_variable, saved.LOCAL_PIN)
    ),
    "TF1 SavedModel with resources": lambda folder: saved.save_v1(
        folder / "m", partial(dense_graph, saved.resource_variable)
    ),
    "pinned .pb": lambda folder: saved.write_graph(folder / "m.pb", partial(dense_graph, device=PIN)),
    ".pbtxt": lambda folder: saved.write_graph(folder / "m.pbtxt", as_text=True),
    "text in a .pb": lambda folder: saved.write_graph(folder / "m.pb", as_text=True),
    ".meta with an optimizer": training_checkpoint,
    "checkpoint prefix": lambda folder: saved.save_checkpoint(
        folder / "m.ckpt", partial(dense_graph, saved.resource_variable)
    ).with_suffix(""),
    ".keras": lambda folder: keras_file(folder, "m.keras"),
    ".h5": lambda folder: keras_file(folder, "m.h5"),
    "HDF5 in a .keras": lambda folder: keras_file(folder, "m.keras", "m.h5"),
    "unzipped Keras": lambda folder: keras_file(folder, "m", zipped=False),
    "bundle": lambda folder: saved.save_dense(folder / "m.safetensors"),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_is_explained_verified_and_exported(kind, tmp_path):
    model = KINDS[kind](tmp_path)
    explanation = result("explain", model)
    assert explanation["offloaded"] == 1
    assert list(explanation["inputs"].values()) == ["float32[1,20]"]
    (cluster,) = explanation["clusters"]
    assert sorted(cluster["ops"].values()) == ["BiasAdd", "MatMul", "Relu"]
    verification = result("verify", model)
    assert (verification["passed"], verification["cluster_runs"]) == (True, 1)
    (y,) = exported(model)
    assert_close(y, dense(X))


def test_a_signature_keeps_its_names_in_the_bundle(tmp_path):
    command("export", saved.save_v1(tmp_path / "m", partial(dense_graph, saved.reference_variable)), "out")
    assert_close(tfbridge.load("out")(features=X)["scores"], dense(X))


def test_keras_inputs_and_outputs_keep_their_names(tmp_path):
    import keras

    inputs = {"right": keras.Input([2]), "left": keras.Input([2])}
    outputs = {"sum": inputs["left"] + inputs["right"], "difference": inputs["left"] - inputs["right"]}
    keras.Model(inputs, outputs).save("m.keras")
    assert result("export", "m.keras", "out")["outputs"] == ["difference", "sum"]
    assert tfbridge.load("out")(left=[[5, 7]], right=[[1, 2]])["difference"].tolist() == [[4, 5]]
    assert [output["name"] for output in result("verify", "out")["outputs"]] == ["difference", "sum"]


@pytest.mark.parametrize(
    "change", [lambda text: codecs.BOM_UTF8 + text, lambda text: text.replace(b"\n", b"\r\n")]
)
def test_a_pbtxt_may_have_been_saved_on_windows(change, tmp_path):
    path = saved.write_graph(tmp_path / "m.pbtxt", as_text=True)
    path.write_bytes(change(path.read_bytes()))
    assert_close(exported(path)[0], dense(X))


def test_all_ends_of_a_frozen_graph_are_outputs(tmp_path):
    def build():
        x, y = dense_graph()
        tf.reduce_sum(y, name="total"), tf.negative(x, "negative"), tf.constant(1, name="unused")

    assert result("explain", saved.write_graph(tmp_path / "m.pb", build))["outputs"] == ["total", "negative"]


def test_a_training_graph_must_be_told_its_outputs(tmp_path):
    def build():
        _, y = dense_graph(saved.reference_variable)
        labels = v1.placeholder(tf.float32, [None, 16], "labels")
        tf.nn.softmax(y, name="probabilities")
        v1.train.AdamOptimizer().minimize(tf.reduce_mean((y - labels) ** 2, name="loss"))

    meta = saved.save_checkpoint(tmp_path / "m", build)
    assert refusal("explain", meta).endswith("Choose with --outputs: probabilities, loss.")
    assert_close(exported(meta, "--outputs", "y")[0], dense(X))


def test_an_old_batch_norm_that_updates_in_a_branch_runs_as_in_inference(tmp_path):
    def build():
        x = v1.placeholder(tf.float32, [None, 20], "x")
        is_training = v1.placeholder_with_default(False, [], "is_training")
        mean = saved.reference_variable(np.full(20, 3, np.float32))
        tf.identity(tf.cond(is_training, lambda: x - v1.assign_sub(mean, x[0]), lambda: x - mean), "y")

    v1.disable_control_flow_v2()
    try:
        meta = saved.save_checkpoint(tmp_path / "m", build)
    finally:
        v1.enable_control_flow_v2()
    assert result("verify", meta)["inputs"] == {"x": "float32[1,20]"}
    assert_close(exported(meta)[0], X - 3)


def test_a_tf1_table_keeps_its_entries(tmp_path):
    def build():
        words = v1.placeholder(tf.string, [None])
        table = v1.lookup.StaticHashTable(tf.lookup.KeyValueTensorInitializer(["a", "b"], [2, 1]), -1)
        return words, tf.gather(saved.reference_variable(saved.KERNEL), table.lookup(words)) * 2

    model = saved.save_v1(tmp_path / "m", build)
    # A word that the table had lost would be the index -1, which is an error.
    np.savez("words.npz", features=["b", "a"])
    assert result("verify", model, "--inputs", "words.npz")["passed"]


@pytest.mark.parametrize("kind", ["SavedModel", "pinned .pb", ".keras"])
def test_feeds_and_outputs_cut_a_model(kind, tmp_path):
    model = KINDS[kind](tmp_path)
    names = {op: short(name) for name, op in result("explain", model)["clusters"][0]["ops"].items()}
    assert_close(exported(model, "--outputs", names["MatMul"])[0], X @ saved.KERNEL)
    product = X @ saved.KERNEL
    assert_close(exported(model, "--feeds", names["MatMul"], inputs=[product])[0], dense(X))
    assert "has no tensor 'absent'" in refusal("explain", model, "--outputs", "absent")


def test_outputs_takes_a_signatures_own_names(tmp_path):
    model = saved.save_function(tmp_path / "m", lambda x: {"up": x + 1, "down": x - 1}, saved.spec(None, 20))
    assert result("explain", model, "--outputs", "up")["inputs"] == {"x": "float32[1,20]"}
    assert_close(exported(model, "--outputs", "up")[0], X + 1)


def test_an_ambiguous_saved_model_lists_its_choices(tmp_path):
    build = partial(dense_graph, saved.reference_variable)
    model = saved.save_v1(tmp_path / "m", build, (["train"], ["serve", "gpu"]), ("rank", "score"))
    assert refusal("explain", model).endswith("Choose with --tags: train; gpu,serve.")
    assert refusal("explain", model, "--tags", "train").endswith("Choose with --signature: rank, score.")
    assert_close(exported(model, "--tags", "serve,gpu", "--signature", "rank")[0], dense(X))


def test_a_folder_of_several_models_lists_them(tmp_path, bundle):
    for name in ("a.safetensors", "b.safetensors"):
        shutil.copy(bundle, name)
    assert refusal("explain", ".").endswith("Name one: a.safetensors, b.safetensors.")
    assert "Did you mean a.safetensors?" in refusal("explain", "a.safetensor")
    assert "--signature does not apply" in refusal("explain", bundle, "--signature", "x")


@pytest.mark.parametrize(
    "kind",
    ["its saved_model.pb", "pinned .pb", ".pbtxt", ".meta with an optimizer", ".keras", ".h5", "bundle"],
)
def test_a_truncated_file_gets_one_line(kind, tmp_path):
    path = KINDS[kind](tmp_path)
    data = path.read_bytes()
    for size in (0, 3, len(data) // 2):
        path.write_bytes(data[:size])
        assert str(path.parent) in refusal("explain", path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.pb", b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("m.pb", b"\xff\xd8\xff\xe0 a photograph", "is not a TensorFlow GraphDef"),
        ("m.tflite", b"\x1c\0\0\0TFL3", "TFLite"),
        ("m.tar.gz", b"\x1f\x8b\x08", "unpack it"),
        ("m.txt", b"notes", "MODEL is a SavedModel"),
        ("m.keras", b"<html>Not found</html>", "neither a zip archive nor an HDF5 file"),
        ("m.index", b"...", "weights but no graph"),
        ("m.pbtxt", b'node { name: "a" op: "Neg" }\nnodes {}', "line 2"),
        ("m.pbtxt", 'node { name: "a" op: "Neg" }'.encode("utf-16"), "not in UTF-8"),
        ("m.pbtxt", b'node { name: "a" op: "TRTEngineOpX" }', "does not know: TRTEngineOpX"),
        ("m.pbtxt", b'node { name: "a" op: "Neg" input: "b" }', "'a' reads a missing 'b'"),
        ("m.pbtxt", b'node { name: "a" op: "NoOp" } node { name: "a" op: "NoOp" }', "two nodes named 'a'"),
        ("m.pbtxt", b'node { name: "a" op: "Neg" input: "a" }', "cycle"),
        ("m.pbtxt", b'node { name: "a" op: "NoOp" }', "computes nothing"),
    ],
)
def test_a_wrong_file_gets_its_cause(name, content, cause, tmp_path):
    (tmp_path / name).write_bytes(content)
    assert cause in refusal("explain", name)


def test_a_model_without_its_weights_is_refused(tmp_path, saved_model):
    unfrozen = saved.write_graph(tmp_path / "graph.pb", partial(dense_graph, saved.reference_variable))
    assert "is not frozen" in refusal("explain", unfrozen)
    meta = saved.save_checkpoint(tmp_path / "m", partial(dense_graph, saved.reference_variable))
    (tmp_path / "m.index").unlink()
    assert "m.index is missing" in refusal("explain", meta)
    shutil.copytree(saved_model, "copy", ignore=shutil.ignore_patterns("*.data-*"))
    assert "variables.data" in refusal("explain", "copy")


def test_weights_without_a_model_are_refused():
    saved.keras_dense().save_weights("m.weights.h5")
    assert "holds weights, but no model" in refusal("explain", "m.weights.h5")
    with zipfile.ZipFile("m.zip", "w") as archive:
        archive.writestr("saved_model.pb", "")
    assert "unpack it" in refusal("explain", "m.zip")


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_keras_safe_mode_stays_on(name):
    import keras

    keras.Sequential([keras.Input([2]), keras.layers.Lambda(lambda x: x + 1, output_shape=(2,))]).save(name)
    assert "safe mode" in refusal("explain", name)


def test_a_frozen_loop_ends_at_the_models_own_output(tmp_path):
    from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

    def running_sum(x):
        # The sums depend on x only through the loop's back edge.
        return 2 * tf.scan(lambda total, row: total + row, x, tf.zeros(20))

    frozen = convert_variables_to_constants_v2(
        tf.function(running_sum).get_concrete_function(saved.spec(3, 20))
    )
    tf.io.write_graph(frozen.graph, str(tmp_path), "m.pb", as_text=False)
    (y,) = exported("m.pb")
    assert_close(y, 2 * X.cumsum(0))


def test_a_later_step_takes_the_graph_of_an_earlier_one(tmp_path):
    with saved.session() as session:
        scale = saved.resource_variable(np.float32(1))
        tf.multiply(v1.placeholder(tf.float32, [None, 20], "x"), scale, "y")
        session.run(scale.initializer)
        saver = v1.train.Saver()
        saver.save(session, str(tmp_path / "run/m"), 0)
        session.run(scale.assign(5))
        saver.save(session, str(tmp_path / "run/m"), 500, write_meta_graph=False)
    for path in ("run", "run/checkpoint"):
        assert refusal("explain", path).endswith("Name one: m-0.meta, m-500.")
    assert_close(exported("run/m-500", "--outputs", "y")[0], 5 * X)


def test_a_folder_of_object_checkpoints_has_no_graph():
    tf.train.Checkpoint(step=tf.Variable(1)).save("run/ckpt")
    assert "weights but no graph" in refusal("explain", "run")


def test_numbered_versions_count_among_a_folders_models(tmp_path):
    versions(tmp_path)
    saved.keras_dense().save_weights("m.weights.h5")
    assert refusal("explain", ".").endswith("Name one: all, m.weights.h5.")


def test_a_broken_link_is_called_that(tmp_path):
    (tmp_path / "m.keras").symlink_to("gone")
    assert "is a link to gone" in refusal("explain", "m.keras")


@pytest.mark.parametrize("kind", ["SavedModel", "TF1 SavedModel", ".meta with an optimizer"])
@pytest.mark.parametrize("part", ["*.index", "*.data-*"])
def test_truncated_weights_are_named(kind, part, tmp_path):
    model = KINDS[kind](tmp_path)
    (file,) = tmp_path.rglob(part)
    file.write_bytes(file.read_bytes()[:20])
    assert f"its weights, {file.with_suffix('.index')} and" in refusal("explain", model)


def test_a_model_may_read_an_asset_when_it_is_called(tmp_path):
    (tmp_path / "scale.txt").write_text("3")
    module = tf.Module()
    module.scale, module.bias = tf.saved_model.Asset("scale.txt"), tf.Variable(1.0)
    module.call = tf.function(
        lambda x: x * tf.strings.to_number(tf.io.read_file(module.scale)) + module.bias, [saved.spec(4)]
    )
    tf.saved_model.save(module, "m", module.call)
    assert result("verify", "m")["passed"]


@pytest.mark.parametrize("name", ["m.keras", "m.h5"])
def test_a_class_of_the_users_is_named(name):
    import keras

    class Doubling(keras.layers.Layer):
        def call(self, x):
            return 2 * x

    keras.Sequential([keras.Input([2]), Doubling()]).save(name)
    assert "needs the Python code of 'Doubling'" in refusal("explain", name)


def test_a_file_that_only_keras_2_reads_says_what_to_install(tmp_path, monkeypatch):
    import h5py

    monkeypatch.setitem(sys.modules, "tf_keras", None)
    with h5py.File(keras_file(tmp_path, "m.h5"), "r+") as file:
        file.attrs["keras_version"] = "2.15.0"
        file.attrs["model_config"] = file.attrs["model_config"].replace('"Dense"', '"SlicingOpLambda"')
    line = refusal("explain", "m.h5")
    assert "Keras 2.15.0 saved it" in line and "pip install --no-deps 'tf-keras==" in line


def ragged_rows(x):
    return tf.RaggedTensor.from_row_splits(tf.tanh(x) * 2, [0, 1, 3])


def ragged_v2(path):
    return saved.save_function(path, lambda x: {"scores": ragged_rows(x), "z": -x}, saved.spec(3, 20))


def ragged_v1(path):
    def build():
        x = v1.placeholder(tf.float32, [3, 20], "x")
        return x, ragged_rows(x)

    return saved.save_v1(path, build)


@pytest.mark.parametrize("save", [ragged_v1, ragged_v2])
def test_a_ragged_output_counts_as_its_parts(save, tmp_path):
    model = save(tmp_path / "m")
    names = ["scores/flat_values", "scores/nested_row_splits/0"]
    assert result("explain", model)["outputs"][:2] == names
    verification = result("verify", model)
    assert verification["passed"] and [each["name"] for each in verification["outputs"]][:2] == names
    values, splits, *_ = exported(model)
    assert_close(values, np.tanh(X) * 2)
    assert splits.tolist() == [0, 1, 3]
    assert_close(*exported(model, "--outputs", names[0]), np.tanh(X) * 2)


def test_the_parts_that_a_bundle_returns_make_the_tensor_again(tmp_path):
    def function(x):
        return {"ragged": ragged_rows(x), "sparse": tf.SparseTensor([[0], [2], [5]], x[:, 0] + 1, [7])}

    model = tf.saved_model.load(str(saved.save_function(tmp_path / "m", function, saved.spec(3, 20))))
    tfbridge.export(model, "m.safetensors")
    actual, expected = tfbridge.load("m.safetensors")(X), function(X)
    ragged, sparse = tf.RaggedTensor.from_nested_row_splits(*actual["ragged"]), actual["sparse"]
    assert_close(ragged.to_tensor().numpy(), expected["ragged"].to_tensor().numpy())
    assert_close(*(tf.sparse.to_dense(x).numpy() for x in (tf.SparseTensor(*sparse), expected["sparse"])))
