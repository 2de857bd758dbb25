"""A bundle with its inputs and TensorFlow's answer, which can be replayed where there is no TensorFlow."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest

import tfbridge
from test.support.numbers import Random, assert_close, draw
from tfbridge.errors import InputError
from tfbridge.ir.types import DTYPE_BY_NAME


@dataclass
class Run:
    """What the command line asks of the oracle. conftest.py fills it in."""

    backends: list = field(default_factory=lambda: ["CPU"])
    record: Path | None = None


RUN = Run()


def leaves(nest):
    if isinstance(nest, Mapping):
        return leaves([nest[key] for key in sorted(nest)])
    if isinstance(nest, list | tuple):
        return [leaf for item in nest for leaf in leaves(item)]
    return [] if nest is None else [nest]


def flatten(nest):
    return [np.asarray(leaf) for leaf in leaves(nest)]


@dataclass(frozen=True)
class Recording:
    """`error` holds the texts of the expected error's message, or None where `expected` is the answer."""

    bundle: Path
    inputs: list
    expected: list = field(default_factory=list)
    tolerance: float | None = None
    error: list | None = None
    seed: int = 0

    def replay(self, backend):
        """Run the bundle and hold it to TensorFlow's answer. Returns the outputs, or the error's message."""
        model, arrays = tfbridge.load(self.bundle, backend=backend), draw(self.inputs, self.seed)
        if self.error is not None:
            with pytest.raises(InputError) as raised:
                model(*arrays)
            for text in self.error:
                assert text in str(raised.value), f"{text!r} is missing on {backend} from:\n{raised.value}"
            return str(raised.value)
        before = tfbridge.stats()
        result = model(*arrays)
        after = tfbridge.stats()
        assert after.cluster_runs > before.cluster_runs, "the bridge did not run"
        assert after.runtime_fallbacks == before.runtime_fallbacks, "the bridge fell back"
        for number, (actual, expected) in enumerate(zip(flatten(result), self.expected, strict=True)):
            try:
                assert_close(actual, expected, self.tolerance)
            except AssertionError as failure:
                failure.add_note(f"in output {number}, {expected.dtype}{list(expected.shape)}, on {backend}")
                raise
        return result

    def save(self, path):
        """Write `path`, an .npz file, and the bundle beside it."""
        data = bytearray()

        def describe(x):
            if isinstance(x, Random):
                return {"dtype": np.dtype(x.dtype).name, "shape": [int(size) for size in x.shape]}
            x = np.asarray(x)
            data.extend(x.tobytes())
            return {"dtype": x.dtype.name, "shape": x.shape, "bytes": [len(data) - x.nbytes, len(data)]}

        index = {
            "inputs": [describe(x) for x in self.inputs],
            "expected": [describe(x) for x in self.expected],
            "settings": {"tolerance": self.tolerance, "error": self.error, "seed": self.seed},
        }
        np.savez_compressed(path, index=json.dumps(index), data=np.frombuffer(data, np.uint8))
        shutil.copyfile(self.bundle, path.with_suffix(".safetensors"))

    @classmethod
    def load(cls, path):
        with np.load(path) as saved:
            index, data = json.loads(saved["index"].item()), saved["data"]

        def restore(entry):
            dtype, shape = DTYPE_BY_NAME[entry["dtype"]], tuple(entry["shape"])
            if "bytes" not in entry:
                return Random(dtype, shape)
            return np.frombuffer(bytearray(data[slice(*entry["bytes"])]), dtype).reshape(shape)

        inputs, expected = ([restore(entry) for entry in index[key]] for key in ("inputs", "expected"))
        return cls(path.with_suffix(".safetensors"), inputs, expected, **index["settings"])
