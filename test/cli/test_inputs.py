"""Shapes come from the model, --shape or --inputs, and random values are valid ones."""

from pathlib import Path

import numpy as np
import pytest
from absl import flags

from test.support.command import command, refusal, result
from test.support.saved_models import save_function, spec, tf
from tfbridge.cli.inputs import define_input_flags, one_example
from tfbridge.cli.models import define_model_flags, open_model


def arrays(model, *arguments):
    values = flags.FlagValues()
    define_model_flags(values)
    define_input_flags(values)
    values(["test", *arguments])
    opened = open_model(str(model), values)
    return dict(zip((port.name for port in opened.inputs), one_example(opened, values).arrays))


@pytest.fixture(scope="module")
def encoder(tmp_path_factory):
    def function(ids, mask, table):
        return tf.gather(table, ids) * mask[..., None]

    specs = spec(None, None, dtype="int32", name="ids"), spec(None, None, name="mask")
    path = tmp_path_factory.mktemp("encoder") / "m.safetensors"
    return save_function(path, function, *specs, table=np.ones((50, 4), np.float32))


def test_unknown_sizes_get_a_default_that_is_stated(encoder):
    explanation = result("explain", encoder)
    assert explanation["inputs"] == {"ids": "int32[1,128]", "mask": "float32[1,128]"}
    assert "'ids' is [?,?], and was taken as [1,128]" in explanation["notes"][0]


@pytest.mark.parametrize("shape", ["4,7", "ids=4,7", "ids:0=4x7", "mask=[4, 7]", "ids=(4,7)", " ids = 4 7"])
def test_one_shape_sets_the_sizes_that_inputs_share(encoder, shape):
    assert [array.shape for array in arrays(encoder, "--shape", shape).values()] == [(4, 7), (4, 7)]


@pytest.mark.parametrize(
    ("shapes", "code", "cause"),
    [
        (["4,seven"], 2, "is not a shape"),
        (["4,-7"], 2, "is not a shape"),
        (["4"], 1, "fits no input. The model takes ids: int32[?,?], mask: float32[?,?]"),
        (["tokens=4,7"], 1, "'tokens', which is no input"),
        (["ids=4,7", "ids=5,7"], 2, "several shapes"),
    ],
)
def test_a_wrong_shape_is_refused(encoder, shapes, code, cause):
    assert cause in refusal("explain", encoder, *(f"--shape={shape}" for shape in shapes), code=code)


def test_shapes_that_do_not_fit_each_other_get_the_detailed_error(encoder):
    error = command("explain", encoder, "--shape", "ids=4,7", "--shape", "mask=4,8", code=1).err
    assert "dimension 1" in error
    assert "The inputs were made up (ids: int32[4,7], mask: float32[4,8])" in error


def test_an_unknown_rank_needs_a_shape():
    model = save_function(Path("m.safetensors"), lambda x: -x, tf.TensorSpec(None, name="x"))
    assert "--shape x=SIZES" in refusal("explain", model)
    assert arrays(model, "--shape", "x=")["x"].shape == ()


def test_given_arrays_are_used_in_the_inputs_dtypes(encoder):
    np.savez("named.npz", mask=[[0.5, 1]], ids=[[3, 49]])
    np.savez("ordered.npz", [[3, 49]], [[0.5, 1]])
    for name in ("named.npz", "ordered.npz"):
        ids, mask = arrays(encoder, "--inputs", name).values()
        assert (ids.dtype, ids.tolist(), mask.dtype, mask.tolist()) == (
            "int32",
            [[3, 49]],
            "float32",
            [[0.5, 1]],
        )


def test_inputs_that_the_file_lacks_are_drawn_to_match(encoder):
    np.savez("ids.npz", ids=np.ones((2, 3), int))
    explanation = result("explain", encoder, "--inputs", "ids.npz")
    assert explanation["inputs"]["mask"] == "float32[2,3]"
    assert "ids.npz has no mask, so random values were used." in explanation["notes"]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ({"ids": [[1.5]]}, "values that int32 cannot hold"),
        ({"ids": [[2**40]]}, "values that int32 cannot hold"),
        ({"mask": [[1e300]]}, "values that float32 cannot hold"),
        ({"mask": [[2**24 + 1]]}, "float32 cannot hold, such as 16777217"),
        ({"mask": [[1e-60]]}, "float32 cannot hold, such as 1e-60"),
        ({"ids": [1, 2]}, "is int32[?,?], but in.npz has int64[2]"),
        ({"ids": [["a"]]}, "is int32[?,?]"),
        ({"tokens": [[1]]}, "'tokens', which is no input"),
        ({"ids": np.array([{}])}, "pickled objects"),
        ({}, "holds no array"),
    ],
)
def test_wrong_arrays_are_refused(encoder, content, cause):
    np.savez("in.npz", **content)
    assert cause in refusal("explain", encoder, "--inputs", "in.npz")


def test_a_wrong_file_of_arrays_is_refused(encoder):
    assert refusal("explain", encoder, "--inputs", "in.npz") == "tfbridge: in.npz: No such file or directory."
    np.savez("in.npz", ids=[[1]])
    for data in (Path("in.npz").read_bytes()[:100], b"", b"1,2,3\n"):
        Path("in.npz").write_bytes(data)
        assert "cut short, or is not an .npz file" in refusal("explain", encoder, "--inputs", "in.npz")


TABLE = np.ones((50, 7), np.float32)
INDEXING = {
    "rows": (lambda i, table: tf.gather(table, i), "int32", 50),
    "columns": (lambda i, table: tf.gather(table, i, axis=1), "int64", 7),
    "of a computed tensor": (lambda i, table: tf.gather(tf.concat([table, table], 0), i), "int32", 100),
    "floats that are cast": (lambda i, table: tf.gather(table, tf.cast(i, "int32")), "float32", 50),
    "two tables": (lambda i, table: [tf.gather(table, i[:, 0]), tf.gather(table[:9], i[:, 1])], "int32", 9),
    "negative allowed": (lambda i, table: tf.gather(table, tf.where(i < 0, i + 50, i)), "int32", 50),
    "pairs": (lambda i, table: tf.gather_nd(table, i), "int32", 7),
    "one-hot": (lambda i, table: tf.one_hot(i, 11), "uint8", 11),
}


@pytest.mark.parametrize("path", ["m", "m.safetensors"])
@pytest.mark.parametrize("use", INDEXING)
def test_random_indices_span_their_table(use, path):
    function, dtype, bound = INDEXING[use]
    model = save_function(Path(path), function, spec(None, 2, dtype=dtype), table=TABLE)
    assert np.unique(arrays(model, "--shape", "2000,2")["x"]).tolist() == list(range(bound))


def test_other_random_values_suit_their_readers():
    def function(x, order, divisor, is_training, mask):
        return tf.transpose(tf.math.log(x), order), 7 // divisor, ~is_training, -mask

    specs = [spec(4, 5, 6), spec(3, dtype="int32", name="order"), spec(99, dtype="int32", name="divisor")]
    specs += [spec(dtype="bool", name="is_training"), spec(99, 2, name="mask")]
    drawn = arrays(save_function(Path("m.safetensors"), function, *specs))
    assert drawn["x"].min() > 0 and drawn["divisor"].min() > 0 and not drawn["is_training"]
    assert sorted(drawn["order"]) == [0, 1, 2]
    assert np.unique(drawn["mask"]).tolist() == [0, 1] and drawn["mask"].any(axis=1).all()


def parse_example(serialized):
    features = {"a": tf.io.FixedLenFeature([3], "float32"), "b": tf.io.FixedLenFeature([1], "int64")}
    parsed = tf.io.parse_example(serialized, features)
    return parsed["a"] * tf.cast(parsed["b"], "float32")


@pytest.mark.parametrize(
    "function",
    [
        lambda text: tf.strings.length(text) * 2,
        lambda text: tf.strings.to_number(text) * 2,
        lambda data: tf.cast(tf.io.decode_jpeg(data[0]), "float32") * 2,
        lambda data: tf.cast(tf.io.decode_image(tf.io.decode_base64(data[0])), "float32") * 2,
        lambda data: tf.map_fn(lambda x: tf.cast(tf.io.decode_jpeg(x), "float32"), data, "float32") * 2,
        parse_example,
    ],
)
def test_random_strings_are_ones_that_the_model_can_read(function):
    assert result("verify", save_function(Path("m"), function, spec(None, dtype="string")))["passed"]


def test_the_seed_decides_the_values(encoder):
    first, again, other = (arrays(encoder, "--seed", seed)["ids"].tolist() for seed in "112")
    assert first == again != other


def test_a_shape_that_no_memory_holds_gets_one_line(bundle):
    assert "no memory holds it" in refusal("verify", bundle, "--shape", f"{10**30},20")
