"""Bundles of format 1 open for ever. Needs no TensorFlow.

tfbridge 0.1.0, at commit fdeee71, wrote the files in format_1/. Beside each are inputs and stock
TensorFlow's answers to them. Never write them again: add new ones.
"""

from pathlib import Path

import numpy as np
import pytest

import tfbridge
from test.support.numbers import assert_close
from tfbridge.cli.models.base import leaves

FOLDER = Path(__file__).with_name("format_1")
INTERFACES = {
    "attention": (("ids",), [""]),
    "control_flow": (("x",), [""]),
    "convolutions": (("image",), [""]),
    "structure": (("x", "count"), ["pair/left", "pair/right", "rest/0", "rest/2/0"]),
}


@pytest.mark.parametrize("name", INTERFACES)
def test_a_released_bundle_gives_tensorflows_answers(name):
    input_names, output_names = INTERFACES[name]
    model, arrays = (
        tfbridge.load(FOLDER / f"{name}.safetensors", backend="CPU"),
        np.load(FOLDER / f"{name}.npz"),
    )
    assert model.input_names == input_names
    outputs = dict(leaves(model(*(arrays[f"input_{number}"] for number in range(len(input_names))))))
    assert list(outputs) == output_names
    for number, output in enumerate(outputs.values()):
        assert_close(output, arrays[f"output_{number}"])


def test_a_released_bundle_keeps_its_assert():
    with pytest.raises(ValueError, match="too large"):
        tfbridge.load(FOLDER / "control_flow.safetensors", backend="CPU")([[1000.0] * 3])
