"""Damaged bundles: each is refused with an error of ours, or loads and then runs or is refused likewise.

A file is called malformed only for a flaw that is found in it, so a crash of the compiler fails these tests.
"""

import contextlib
import json
import random
import re
import zlib

import numpy as np
import pytest
import safetensors
import safetensors.numpy

import tfbridge
from test.support.numbers import assert_close
from tfbridge.errors import InputError, UnsupportedError
from tfbridge.runtime.bundle import BundleError, flaws
from tfbridge.translate import REGISTRY, TFNode

pytest.importorskip("tensorflow")

from test.fuzz.drawing import draw_program
from test.fuzz.oracle import Refused
from test.fuzz.seeds import seeds_featuring
from test.fuzz.ways import export
from tfbridge.bridge.graph.nodes import op_def, to_dtype

FEATURED = [
    "StatelessWhile",
    "If",
    "TensorListStack",
    "Conv2D",
    "Einsum",
    "StridedSlice",
    "MaxPool",
    "OneHot",
]
DAMAGES_PER_SEED = 4
STRAYS = [
    *(None, True, 0, -1, 1, 2, 33, 2**31, 2**63, -(2**70), 0.5, float("nan"), float("inf")),
    *("", "float32", "string", "While", "Const", "../x", "\0", "\ud800", "SAME", "...->"),
    *([], [[]], [0], [-1, None], {}, {"dtype": "bool"}, {"dtype": 1}, {"tensor": "none"}, {"subgraph": {}}),
]


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    """Paths of sound bundles, each with its inputs and its answer."""
    found = []
    for op in FEATURED:
        program, (answer,) = draw_program(next(seeds_featuring(op)), exportable=True, most_ops=15)
        if not isinstance(answer, Refused):
            path = tmp_path_factory.mktemp("original") / "bundle"
            export(program, path)
            inputs = [feed.value for feed in program.feeds.values()]
            found.append((path, inputs, run(path, inputs)))
    return found


def run(path, inputs):
    return tfbridge.load(path, backend="CPU")(*inputs)


def damages(request, originals):
    for seed in range(request.config.getoption("seeds") * DAMAGES_PER_SEED):
        rng = random.Random(seed)
        yield seed, rng, *rng.choice(originals)


@contextlib.contextmanager
def naming(seed):
    try:
        yield
    except BaseException as error:
        error.add_note(f"with seed {seed}")
        raise


def test_damaged_bytes_are_refused_unless_they_change_nothing(request, originals, tmp_path):
    refused = []
    for seed, rng, path, inputs, answer in damages(request, originals):
        data = bytearray(path.read_bytes())
        start = rng.choice([rng.randrange(16), rng.randrange(len(data)), rng.randrange(len(data))])
        match rng.randrange(4):
            case 0:
                del data[start:]
            case 1:
                data[start : start + rng.randint(0, 9)] = rng.randbytes(rng.randint(0, 9))
            case _:
                data[start] ^= 1 << rng.randrange(8)
        (tmp_path / "damaged").write_bytes(data)
        with naming(seed):
            try:
                results = run(tmp_path / "damaged", inputs)
            except BundleError as error:
                assert str(error).startswith(f"Cannot load the bundle {tmp_path / 'damaged'}: ")
                refused.append(seed)
                continue
            for actual, expected in zip(results, answer, strict=True):
                assert_close(actual, expected, 0)
    assert refused


def _places(value):
    """Every entry of a JSON value, as its container and its key."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])


def _edit(rng, manifest):
    places = list(_places(manifest))
    (container, key), (source, source_key) = rng.choice(places), rng.choice(places)
    alike = [each[name] for each, name in places if type(each[name]) is type(container[key])]
    match rng.randrange(6):
        case 0:
            del container[key]
        case 1:
            container[key] = json.loads(json.dumps(source[source_key]))
        case 2 | 3:
            container[key] = json.loads(json.dumps(rng.choice(alike)))
        case _:
            container[key] = json.loads(json.dumps(rng.choice(STRAYS)))


def edited_outcomes(request, originals, tmp_path):
    outcomes = set()
    for seed, rng, path, inputs, _ in damages(request, originals):
        with safetensors.safe_open(path, "numpy") as file:
            metadata, tensors = file.metadata(), safetensors.numpy.load_file(path)
        manifest = json.loads(metadata["manifest"])
        for _ in range(rng.randint(1, 2)):
            _edit(rng, manifest)
        text = json.dumps(manifest)
        metadata |= {"manifest": text, "crc32": str(zlib.crc32(text.encode()))}
        safetensors.numpy.save_file(tensors, tmp_path / "edited", metadata)
        with naming(seed):
            try:
                model = tfbridge.load(tmp_path / "edited", backend="CPU")
            except BundleError:
                outcomes.add("not loaded")
                continue
            try:
                with np.errstate(all="ignore"):
                    model(*inputs[: len(model.input_names)])
                outcomes.add("ran")
            except (BundleError, InputError, UnsupportedError):
                outcomes.add("not run")
    return outcomes


def test_an_edited_graph_with_a_right_checksum_gives_only_our_errors(request, originals, tmp_path):
    assert edited_outcomes(request, originals, tmp_path) == {"not loaded", "not run", "ran"}


@pytest.mark.parametrize("step", ["translate_sized", "optimize", "split_weight_work"])
def test_a_bug_in_the_compiler_fails_the_fuzzer(request, originals, tmp_path, monkeypatch, step):
    def bug(*args):
        raise KeyError("planted")

    monkeypatch.setattr(f"tfbridge.runtime.preparation.{step}", bug)
    for path, inputs, _ in originals:
        with pytest.raises(KeyError, match="planted"):
            run(path, inputs)
    with pytest.raises(KeyError, match="planted"):
        edited_outcomes(request, originals, tmp_path)


def test_no_node_that_tensorflow_can_make_counts_as_a_flaw():
    """Such a node would get the blame for any bug in its graph."""
    for op, registration in REGISTRY.items():
        definition, node = op_def(op), TFNode("node", op)
        for name, argument in zip(registration.inputs, definition.input_arg):
            if argument.type and isinstance(dtype := to_dtype(argument.type), np.dtype):
                assert dtype in flaws._fixed_types(node, name), (op, name)
        for pattern, attrs in flaws._ATTRS_READ_FROM_NODE.items():
            if "node" in registration.attrs and re.search(pattern, op):
                assert set(attrs) <= {attr.name for attr in definition.attr}, op
