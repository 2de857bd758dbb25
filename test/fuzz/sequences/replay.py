"""Holds a backend to a sequence's answers. Needs no TensorFlow."""

import io
import json
import tempfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np

import tfbridge
from tfbridge.errors import InputError
from tfbridge.runtime.ranges import choosing
from tfbridge.runtime.ranges.route import Route

TOLERANCE = 1e-4
"""Steps keep values near 1, and a gradient may cancel to nothing, so the error is taken relative to both."""


class Call(NamedTuple):
    inputs: list
    expected: list | None
    """None if TensorFlow refuses the inputs."""


class Sequence(NamedTuple):
    seed: int
    steps: list
    bundle: bytes
    calls: list

    def save(self, folder):
        arrays = [array for call in self.calls for array in call.inputs + (call.expected or [])]
        counts = [(len(call.inputs), call.expected and len(call.expected)) for call in self.calls]
        index, bundle = json.dumps([self.seed, self.steps, counts]), np.frombuffer(self.bundle, np.uint8)
        np.savez_compressed(Path(folder, f"sequence-{self.seed}.npz"), *arrays, index=index, bundle=bundle)

    @classmethod
    def load(cls, path):
        with np.load(io.BytesIO(Path(path).read_bytes())) as saved:
            seed, steps, counts = json.loads(saved["index"].item())
            arrays = (saved[f"arr_{number}"] for number in range(len(saved)))

            def take(count):
                return count and [next(arrays) for _ in range(count)]

            return cls(seed, steps, saved["bundle"].tobytes(), [Call(*map(take, each)) for each in counts])


class Outcome(NamedTuple):
    seed: int
    steps: list
    fault: str
    padded_calls: int = 0
    """Those whose answer came from a padded program."""
    answered_calls: int = 0
    compiles: int = 0
    gave_up_a_range: bool = False
    """Whether some size was found to need exact programs."""


def _flaw(results, expected):
    for number, (actual, wanted) in enumerate(zip(map(np.asarray, results), expected, strict=True)):
        if (actual.dtype, actual.shape) != (wanted.dtype, wanted.shape):
            return f"result {number} is {actual.dtype}{actual.shape}, not {wanted.dtype}{wanted.shape}"
        finite = np.isfinite(wanted)
        if not np.array_equal(actual[~finite], wanted[~finite], equal_nan=True):
            return f"result {number} lacks a NaN or an infinity"
        error = np.linalg.norm(actual[finite] - wanted[finite])
        if not error <= TOLERANCE * (np.linalg.norm(wanted[finite]) + wanted.size**0.5):
            return f"result {number} is off by {error:.3g}"
    return ""


def _fault(model, call, refusal):
    try:
        results = model(*call.inputs)
    except refusal as error:
        return "" if call.expected is None else f"TensorFlow has an answer, but got {error}"
    return "TensorFlow refuses it" if call.expected is None else _flaw(results, call.expected)


def hold(sequence, model, refusal=InputError):
    """Stops at the first fault. A failure to compile for a range is one, though the call goes on without."""
    padded, before, fault, run = set(), tfbridge.stats(), "", Route.run

    families = set()

    def watched(route, *arguments):
        compiled, outputs = run(route, *arguments)
        families.add(route.family)
        padded.update([number] * compiled.is_padded)
        return compiled, outputs

    def raise_it(message):
        raise

    with mock.patch.object(Route, "run", watched), mock.patch.object(choosing.logging, "exception", raise_it):
        for number, call in enumerate(sequence.calls):
            if fault := _fault(model, call, refusal):
                x, *others = call.inputs
                fault = (
                    f"call {number}, with x of {x.shape} and {[each.tolist() for each in others]}: {fault}"
                )
                break
    after = tfbridge.stats()
    if after.runtime_fallbacks > before.runtime_fallbacks:
        fault = fault or "the bridge fell back"
    answered = sum(call.expected is not None for call in sequence.calls)
    compiles = after.cluster_compiles - before.cluster_compiles
    gave_up = any(each.pinned or each.counting.exact for each in families)
    return Outcome(sequence.seed, sequence.steps, fault, len(padded), answered, compiles, gave_up)


def replay(sequence, backend):
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "sequence").write_bytes(sequence.bundle)
        model = tfbridge.load(Path(directory, "sequence"), backend=backend, precision="float32")
    return hold(sequence, model)
