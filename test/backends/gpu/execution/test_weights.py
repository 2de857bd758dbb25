"""Which copies of a weight a device holds, and how often the weight is uploaded."""

import numpy as np
import pytest

from test.support.clusters import PLAIN, bundle, constant
from test.support.kernels import choosing, device_of, held_bytes, on_both_devices
from test.support.numbers import TF32_TOLERANCE, assert_close, f32
from tfbridge import stats
from tfbridge.backends.gpu.tuning.planner import Planner
from tfbridge.errors import InputError
from tfbridge.runtime.weights import Weight, Weights

WIDTH = 160
MATRIX_BYTES = WIDTH * WIDTH * 4


def scaled_layers(depth, **options):
    """Each layer is tanh(x @ (w * s)), so the program reads only what is made from its weights."""
    weights, nodes, last = {}, [], "x"
    for i in range(depth):
        weights |= {f"w{i}": f32[WIDTH, WIDTH].draw(i) / WIDTH, f"s{i}": f32[WIDTH].draw(i)}
        nodes += [
            (f"scaled{i}", "Mul", [f"w{i}", f"s{i}"], {}),
            (f"dense{i}", "MatMul", [last, f"scaled{i}"], PLAIN),
            (last := f"tanh{i}", "Tanh", [f"dense{i}"], {}),
        ]
    return bundle(nodes, ["x"], weights, **options)


def expected(x, weights):
    for matrix, scale in zip(weights.each[::2], weights.each[1::2]):
        x = np.tanh(x @ (matrix.array * scale.array))
    return x


def prefer(monkeypatch, prefix):
    def choose(self, kernel, site, options):
        return next((name for name in options if name.startswith(prefix)), next(iter(options)))

    monkeypatch.setattr(Planner, "choose", choose)


@on_both_devices
def test_a_weight_that_is_only_computed_from_does_not_stay(backend):
    model, x = scaled_layers(6, backend=backend, precision="float32"), f32[2, WIDTH].draw(0)
    before = device_of(backend).peak_bytes = held_bytes(backend)
    uploads = stats().weight_uploads
    with choosing(0):
        assert_close(model(x), expected(x, model._weights))
    assert stats().weight_uploads == uploads + 12
    assert 6 * MATRIX_BYTES <= held_bytes(backend) - before < 6.2 * MATRIX_BYTES
    assert device_of(backend).peak_bytes - before < 7.2 * MATRIX_BYTES


@on_both_devices
@pytest.mark.parametrize("computed", [False, True])
def test_a_rearranged_weight_takes_its_original_s_place(backend, computed, monkeypatch):
    prefer(monkeypatch, "packed")
    w, s, x = f32[WIDTH, WIDTH].draw(0), f32[WIDTH].draw(1), f32[WIDTH + 32, WIDTH].draw(2)
    nodes = [
        ("scaled", "Mul", ["w", "s"], {}),
        ("out", "MatMul", ["x", "scaled" if computed else "w"], PLAIN),
    ]
    model = bundle(nodes[not computed :], ["x"], {"w": w, "s": s}, backend=backend, precision="tf32")
    before = held_bytes(backend)
    assert_close(model(x), x @ (w * s if computed else w), TF32_TOLERANCE)
    (read,) = model._executable.compiled([x], model._weights).program.reads
    assert read.arrangement
    assert held_bytes(backend) - before < 1.1 * MATRIX_BYTES


@on_both_devices
def test_programs_that_want_other_layouts_upload_a_weight_twice_at_most(backend, monkeypatch):
    model, uploads = scaled_layers(1, backend=backend, precision="tf32"), stats().weight_uploads
    for rows, prefix in enumerate(["packed", "dot", "packed", "cuBLASLt"], WIDTH + 1):
        prefer(monkeypatch, prefix)
        assert_close(model(x := f32[rows, WIDTH].draw(0)), expected(x, model._weights), TF32_TOLERANCE)
    assert stats().weight_uploads == uploads + 3


@pytest.mark.parametrize("backend", ["CPU", "INTERPRETER", pytest.param("GPU", marks=pytest.mark.gpu)])
def test_a_weight_stays_once_its_partner_has_changed(backend):
    model, x = scaled_layers(2, backend=backend, precision="float32"), f32[2, WIDTH].draw(0)
    each, uploads = list(model._weights.each), []
    for seed in range(4):
        each[1], before = Weight(f32[WIDTH].draw(seed)), stats().weight_uploads
        (result,) = model._executable.run([x], weights := Weights(each))
        assert_close(result, expected(x, weights))
        uploads.append(stats().weight_uploads - before)
    assert uploads == [4, 2, 1, 1]


@on_both_devices
def test_a_weight_with_several_uses_is_uploaded_once(backend):
    nodes = [
        ("square", "Square", ["w"], {}),
        ("sine", "Sin", ["w"], {}),
        ("first", "MatMul", ["x", "square"], PLAIN),
        ("second", "MatMul", ["first", "sine"], PLAIN),
        ("third", "MatMul", ["second", "w"], PLAIN),
    ]
    w, x, uploads = f32[WIDTH, WIDTH].draw(0), f32[2, WIDTH].draw(1), stats().weight_uploads
    model = bundle(nodes, ["x"], {"w": w}, backend=backend, precision="float32")
    assert_close(model(x), x @ np.square(w) @ np.sin(w) @ w)
    assert stats().weight_uploads == uploads + 1


@on_both_devices
def test_a_failed_check_can_quote_a_weight_that_did_not_stay(backend):
    table = np.zeros((WIDTH * WIDTH,), "int32")
    table[-1] = -77
    nodes = [
        ("indices", "Neg", ["table"], {"T": table.dtype}),
        constant("axis", 0),
        ("out", "GatherV2", ["x", "indices", "axis"], {"batch_dims": 0}),
    ]
    model = bundle(nodes, ["x"], {"table": table}, backend=backend)
    with pytest.raises(InputError, match="77"):
        model(f32[5].draw(0))
