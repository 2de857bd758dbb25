"""Recorded graphs, a hundred to a file: each a bundle with its inputs and TensorFlow's answer."""

import json
import lzma
from dataclasses import dataclass

import numpy as np

from tfbridge.ir.types import DTYPE_BY_NAME

CASES_PER_FILE = 100


@dataclass(frozen=True)
class Case:
    number: int
    """Also the seed that it was drawn from."""
    bundle: bytes
    inputs: list
    expected: list | None
    """None where TensorFlow raises InvalidArgumentError."""
    tolerances: list
    ops: list


def path_of(folder, number):
    return folder / f"cases-{number // CASES_PER_FILE:04}.xz"


def save(path, cases):
    """One line of JSON, and then the bytes that it points into."""
    data = bytearray()

    def stored(x):
        data.extend(x.tobytes())
        return [x.dtype.name, x.shape, len(data) - x.nbytes, len(data)]

    index = [
        vars(case)
        | {
            "bundle": stored(np.frombuffer(case.bundle, np.uint8)),
            "inputs": list(map(stored, case.inputs)),
            "expected": case.expected and list(map(stored, case.expected)),
        }
        for case in cases
    ]
    path.write_bytes(lzma.compress(json.dumps(index).encode() + b"\n" + data))


def load(path):
    """The file's cases by number."""
    index, _, data = lzma.decompress(path.read_bytes()).partition(b"\n")

    def restored(entry):
        dtype, shape, start, stop = entry
        return np.frombuffer(bytearray(data[start:stop]), DTYPE_BY_NAME[dtype]).reshape(shape)

    return {
        entry["number"]: Case(
            **entry
            | {
                "bundle": restored(entry["bundle"]).tobytes(),
                "inputs": list(map(restored, entry["inputs"])),
                "expected": entry["expected"] and list(map(restored, entry["expected"])),
            }
        )
        for entry in json.loads(index)
    }
