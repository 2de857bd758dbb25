"""The bundle's file and its calls, from a graph written out here. Needs no TensorFlow."""

import collections
import copy
import dataclasses
import json
import zlib

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import tfbridge
from test.support.full_disk import full_disk
from test.support.numbers import Random, assert_close, f32
from tfbridge.errors import BridgeError, InputError, ShapeError
from tfbridge.ir import InvalidIR
from tfbridge.ir.types import DTYPES, F32, I32
from tfbridge.runtime import bundle
from tfbridge.runtime.bundle import BundleError, Contents, file, manifest
from tfbridge.translate import REGISTRY, Port, Ref, Subgraph, TFNode

X, BIAS, WEIGHT = f32[2, 3].draw(0), f32[4].draw(1), f32[3, 4].draw(2)
EXPECTED = (X @ WEIGHT + BIAS).T
NODES = (
    TFNode("product", "MatMul", (Ref("x"), Ref("w")), {"T": F32, "transpose_a": False, "transpose_b": False}),
    TFNode("sum", "AddV2", (Ref("product"), Ref("bias")), {"T": F32}),
    TFNode("perm", "Const", (), {"dtype": I32, "value": np.array([1, 0], I32)}),
    TFNode("out", "Transpose", (Ref("sum"), Ref("perm")), {"T": F32}),
)
PORTS = Port("x", F32, (None, 3)), Port("bias", F32, (4,))
MODEL = Contents(
    Subgraph(PORTS, NODES, (Ref("out"),), (Port("w", F32, (3, 4)),)), ("x", "bias"), 0, {"w": WEIGHT}
)
FUZZ = settings(max_examples=300, deadline=None, derandomize=True, database=None)


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    path = tmp_path_factory.mktemp("bundle") / "model.safetensors"
    bundle.write(path, MODEL)
    return path


def test_a_bundle_runs_a_call_that_would_not_pay(path):
    assert_close(tfbridge.load(path, offload="profitable")(X, BIAS), EXPECTED)


@pytest.fixture(scope="module")
def model(path):
    return tfbridge.load(path, backend="CPU")


def altered(path, text=None, **changes):
    """A copy of a bundle with other metadata, and a checksum that suits it."""
    with safetensors.safe_open(path, "numpy") as source:
        metadata, tensors = source.metadata(), safetensors.numpy.load_file(path)
    if text is not None:
        metadata |= {"manifest": text, "crc32": str(zlib.crc32(text.encode()))}
    safetensors.numpy.save_file(tensors, path.with_name("altered"), metadata | changes)
    return path.with_name("altered")


def description(path):
    with safetensors.safe_open(path, "numpy") as source:
        return json.loads(source.metadata()["manifest"])


def test_inputs_go_by_position_by_name_in_a_dict_or_in_a_list(model):
    calls = model(X, BIAS), model(bias=BIAS, x=X), model({"x": X, "bias": BIAS}), model([X, BIAS])
    for result in (*calls, model(X.tolist(), bias=BIAS.tolist())):
        assert_close(result, EXPECTED)
    assert model(X[:1], BIAS).shape == (4, 1)
    assert repr(model) == "<tfbridge bundle (x: float32[?,3], bias: float32[4])>"


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "text"),
    [
        ([X], {}, TypeError, "'bias' is missing"),
        ([X, BIAS, X], {}, TypeError, "Too many inputs"),
        ([X, BIAS], {"x": X}, TypeError, "'x' is given twice"),
        ([X], {"bais": BIAS}, TypeError, "'bais' is unknown. The bundle's inputs are x, bias"),
        ([X.astype("float64"), BIAS], {}, InputError, "'x' must be float32, not float64"),
        ([X, ["a"] * 4], {}, InputError, "'bias' must be float32"),
        ([X, [[1], [1, 2]]], {}, InputError, "'bias' is not a valid float32 array"),
        ([X.T, BIAS], {}, ShapeError, "dimension 1 must be 3, not 2"),
        ([X[0], BIAS], {}, ShapeError, r"float32\[3\] \(rank 1\)"),
    ],
)
def test_a_wrong_call_is_explained_and_the_next_one_works(model, args, kwargs, error, text):
    with pytest.raises(error, match=text):
        model(*args, **kwargs)
    assert_close(model(X, BIAS), EXPECTED)


def test_a_gpu_array_goes_to_the_backend(model):
    class OnGpu:
        def __dlpack_device__(self):
            return 2, 0

    with pytest.raises(InputError, match="GPU array"):
        model(OnGpu(), BIAS)


def test_a_backend_that_fails_to_open_is_not_blamed_on_the_file(path, monkeypatch):
    def fail(*args):
        raise TypeError("the backend's own fault")

    monkeypatch.setattr("tfbridge.runtime.selection._open", fail)
    with pytest.raises(TypeError, match="own fault"):
        tfbridge.load(path, backend="GPU")


@pytest.mark.parametrize("kind", [ValueError, KeyError, AssertionError, InvalidIR])
@pytest.mark.parametrize("place", ["translator", "pass", "host_ports"])
def test_a_bug_of_ours_is_not_blamed_on_the_file(path, monkeypatch, place, kind):
    def bug(*args, **kwargs):
        raise kind("planted")

    if place == "translator":
        monkeypatch.setitem(REGISTRY, "AddV2", dataclasses.replace(REGISTRY["AddV2"], translator=bug))
    else:
        name = "preparation.optimize" if place == "pass" else "executable.host_ports"
        monkeypatch.setattr(f"tfbridge.runtime.{name}", bug)
    with pytest.raises(kind, match="planted") as raised:
        tfbridge.load(path, backend="CPU")(X, BIAS)
    assert raised.type is kind


@pytest.mark.parametrize(
    ("position", "change", "flaw"),
    [
        (2, {"attrs": {"dtype": I32}}, "Const 'perm' lacks the attribute 'value'"),
        (
            3,
            {"op": "Pack", "inputs": (Ref("x"),), "attrs": {"axis": None}},
            "Pack 'out' has an attribute 'axis'",
        ),
        (1, {"inputs": (Ref("product", 1), Ref("bias"))}, "MatMul 'product' has no output 1"),
        (1, {"inputs": (Ref("product"), Ref("bias", 2))}, "'bias' has no output 2"),
        (3, {"op": "Sub", "inputs": (Ref("x"), Ref("perm"))}, "Sub 'out' reads int32 as 'y'"),
        (1, {"attrs": {"T": F32, "body": 1}}, "AddV2 'sum' has an attribute 'body'"),
    ],
)
def test_a_malformed_graph_has_its_flaw_named(position, change, flaw):
    nodes = [*NODES[:2], dataclasses.replace(NODES[2], attrs={"value": np.array(1, I32)}), NODES[3]]
    nodes[position] = dataclasses.replace(nodes[position], **change)
    contents = dataclasses.replace(MODEL, subgraph=dataclasses.replace(MODEL.subgraph, nodes=tuple(nodes)))
    with pytest.raises(BundleError, match=f"malformed: {flaw}"):
        bundle.Bundle(contents, backend="CPU")(X, BIAS)


def test_a_full_disk_is_an_os_error_and_leaves_nothing(tmp_path):
    with pytest.raises(OSError, match=r"File too large: .*/m'"), full_disk():
        bundle.write(tmp_path / "m", MODEL)
    assert not list(tmp_path.iterdir())


def test_the_outputs_keep_their_structure(tmp_path):
    pair = collections.namedtuple("Pair", "left right")
    bundle.write(tmp_path / "m", dataclasses.replace(MODEL, structure={"a": [0, (None,)], 7: pair(0, None)}))
    result = tfbridge.load(tmp_path / "m", backend="CPU")(X, BIAS)
    assert (result["a"][1], result[7].right) == ((None,), None)
    assert_close(result[7].left, EXPECTED)


def test_weights_of_every_dtype_and_layout_come_back_exactly(tmp_path):
    shapes = (), (0, 2), (2, 3)
    weights = {f"{dtype}{shape}": Random(dtype, shape).draw(0).T for dtype in DTYPES for shape in shapes}
    bundle.write(tmp_path / "m", dataclasses.replace(MODEL, weights=weights))
    for name, array in bundle.read(tmp_path / "m").weights.items():
        assert_close(array, weights.pop(name), tolerance=0)
    assert not weights


def test_a_tool_can_leave_weights_out_and_supply_them_later(tmp_path):
    bundle.write(tmp_path / "m", dataclasses.replace(MODEL, weights={}))
    with pytest.raises(BundleError, match="lacks its weight 'w'"):
        tfbridge.load(tmp_path / "m", backend="CPU")
    whole = dataclasses.replace(bundle.read(tmp_path / "m"), weights={"w": WEIGHT})
    assert_close(bundle.Bundle(whole, backend="CPU")(X, BIAS), EXPECTED)


def test_a_failed_write_leaves_the_old_file_and_nothing_else(tmp_path, monkeypatch):
    (tmp_path / "m").write_bytes(b"old")
    monkeypatch.setattr(file, "MAX_HEADER_BYTES", 100)
    with pytest.raises(BundleError, match="above 100 bytes"):
        bundle.write(tmp_path / "m", MODEL)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_other_formats_and_newer_versions_are_refused(path):
    with pytest.raises(BundleError, match=r"version 3.*newer tfbridge"):
        bundle.read(altered(path, version="3"))
    with pytest.raises(BundleError, match="did not write"):
        bundle.read(altered(path, format="pt"))
    with pytest.raises(FileNotFoundError):
        bundle.read(path.with_name("absent"))


def test_limits_are_kept(path, monkeypatch):
    deep = description(path)
    for _ in range(20):
        deep["structure"] = {"list": [deep["structure"]]}
    with pytest.raises(BundleError, match="limit of 16"):
        bundle.read(altered(path, json.dumps(deep)))
    with pytest.raises(BundleError, match="damaged"):
        bundle.read(altered(path, "[" * 100_000))
    monkeypatch.setattr(manifest, "MAX_NODES", 3)
    with pytest.raises(BundleError, match="limit of 3"):
        bundle.read(path)
    monkeypatch.setattr(file, "MAX_HEADER_BYTES", 100)
    with pytest.raises(BundleError, match="limit of 100 bytes"):
        bundle.read(path)


@FUZZ
@given(st.data())
def test_a_cut_or_changed_file_is_refused_or_gives_the_right_answer(path, data):
    content = bytearray(path.read_bytes())
    place = data.draw(st.integers(0, len(content) - 1))
    content[place:] = data.draw(st.sampled_from([b"", content[place:]]))
    if len(content) > place:
        content[place] ^= data.draw(st.integers(1, 255))
    path.with_name("damaged").write_bytes(content)
    try:
        model = tfbridge.load(path.with_name("damaged"), backend="CPU")
    except BundleError:
        return
    assert_close(model(X, BIAS), EXPECTED)


LEAVES = st.sampled_from(
    [None, True, -1, 0, 2, 10**30, 0.5, "", "x", "w", "sum", "While", "Fill", "int8", "string"]
)
KEYS = st.sampled_from(["dtype", "tensor", "subgraph", "list", "dict", "body", "T"])
JSON = st.recursive(
    LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=2), max_leaves=4
)


def places(value):
    children = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [each for key in children for each in [(value, key), *places(value[key])]]


@FUZZ
@given(st.integers(0, 500), JSON)
def test_a_malformed_graph_raises_only_the_bridges_own_errors(path, choice, replacement):
    changed = description(path)
    candidates = places(changed)
    holder, key = candidates[choice % len(candidates)]
    holder[key] = copy.deepcopy(replacement)
    try:
        tfbridge.load(altered(path, json.dumps(changed)), backend="CPU")(X, BIAS)
    except (BundleError, InputError, BridgeError) as error:
        assert str(error)


def test_a_missing_folder_is_reported_with_the_path_that_was_given(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent/model"):
        bundle.write(tmp_path / "absent/model", MODEL)
