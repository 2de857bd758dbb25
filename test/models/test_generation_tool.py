"""The generation check, on a decoder that needs no library."""

import types

import numpy as np
import pytest

pytest.importorskip("tensorflow")

from test.support.decoders import LENGTH, VOCABULARY, Decoder, generate, greedy
from tools import generation
from tools.models import generator_exporting
from tools.models.generators import Generator
from tools.models.recipes import Input, Size


def test_other_tokens_than_tensorflows_fail_the_check(tmp_path, capsys):
    decoder = Decoder()
    weights = [decoder.words, decoder.places, *decoder.layers, decoder.head]
    model = Generator(
        types.SimpleNamespace(trainable_variables=weights, non_trainable_variables=[]),
        [
            Input("tokens", "ids", (LENGTH,), "int32", vocabulary=VOCABULARY),
            Input("given", "mask", (LENGTH,), "bool"),
        ],
        [Size(2)],
        pretrained=True,
        generate=lambda tokens, given: generate(decoder.with_one_cache, greedy, tokens, given),
    )
    for name in ("right", "wrong"):
        generator_exporting.export(model, tmp_path / name, "CPU")
    answers = dict(np.load(tmp_path / "wrong/answers.npz"))
    answers["2/0/samples"][-1] += 1
    np.savez(tmp_path / "wrong/answers.npz", **answers)
    assert generation.main(["check", str(tmp_path), "--backend", "CPU"]) == 1
    assert capsys.readouterr().out.splitlines() == [
        "right PASSED",
        "wrong FAILED Its tokens are not TensorFlow's.",
    ]
