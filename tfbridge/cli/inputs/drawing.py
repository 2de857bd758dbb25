"""Draws a random array from an input's domain."""

import base64
import math

import numpy as np

from tfbridge.cli.inputs.domains import Domain
from tfbridge.ir import Array, TensorType
from tfbridge.ir.types import BF16, BOOL, COMPLEX, F16, F32, F64, INTEGERS, U8

_WHOLE_UP_TO = {BF16: 2**8, F16: 2**11, F32: 2**24}
"""Above these, an index would be rounded to another."""
_WORDS = ("the", "a", "good", "bad", "film", "is", "not", "very", "and", "it")
_IMAGE_SIDE = 128


def draw(type: TensorType, domain: Domain, rng: np.random.Generator) -> Array:
    if type.dtype.kind == "O":
        texts = np.empty(type.size, object)
        texts[:] = [_text(domain, rng) for _ in range(type.size)]
        if "DecodeBase64" in domain.ops:
            texts[:] = [base64.urlsafe_b64encode(text) for text in texts]
        return texts.reshape(type.shape)
    return np.asarray(_numbers(type, domain, rng)).astype(type.dtype)


def _numbers(type: TensorType, domain: Domain, rng: np.random.Generator) -> Array | int:
    dtype, shape = type.dtype, type.shape
    if domain.is_permutation:
        return rng.permutation(type.size).reshape(shape)
    if dtype == BOOL and not shape:
        return False  # Most often it asks whether the model is training.
    if dtype in INTEGERS and not shape and domain.bound is None:
        return 1
    if dtype == BOOL or dtype in INTEGERS or domain.bound is not None:
        most = np.iinfo(dtype).max + 1 if dtype in INTEGERS else _WHOLE_UP_TO.get(dtype, 2**31)
        bound = min(domain.bound or (256 if dtype == U8 else 2), 2 if dtype == BOOL else most)
        values = np.asarray(rng.integers(min(int(domain.is_positive), bound - 1), bound, shape))
        if bound == 2 and shape:
            values[..., :1] = 1  # As a mask, it then leaves no row empty.
        return values
    if dtype in COMPLEX:
        return rng.standard_normal(shape) + 1j * rng.standard_normal(shape)
    if domain.is_positive:
        return rng.uniform(0.1, 0.9, shape)
    return rng.standard_normal(shape, np.float64 if dtype == F64 else np.float32)


def _text(domain: Domain, rng: np.random.Generator) -> bytes:
    """Only a model that TensorFlow runs takes strings."""
    import tensorflow as tf

    if "StringToNumber" in domain.ops:
        return b"%d" % rng.integers(2)
    if domain.ops & {"DecodeJpeg", "DecodePng", "DecodeImage"}:
        pixels = rng.integers(0, 256, (_IMAGE_SIDE, _IMAGE_SIDE, 3), np.uint8)
        return bytes(tf.io.encode_png(pixels).numpy())
    for node in domain.readers:
        if node.op in ("ParseExample", "ParseExampleV2"):
            first = 2 + node.attrs["Nsparse"] if node.op == "ParseExample" else 3
            last = first + node.attrs.get("Ndense", 1)
            keys = [
                key for ref in node.inputs[first:last] for key in domain.constants.get(ref, np.array([])).flat
            ]
            example = tf.train.Example()
            for key, dtype, shape in zip(keys, node.attrs["Tdense"], node.attrs["dense_shapes"]):
                feature, count = example.features.feature[key], math.prod(size or 1 for size in shape)
                if dtype.name == "string":
                    feature.bytes_list.value.extend(word.encode() for word in rng.choice(_WORDS, count))
                elif dtype in INTEGERS:
                    feature.int64_list.value.extend(rng.integers(0, 2, count).tolist())
                else:
                    feature.float_list.value.extend(rng.standard_normal(count).tolist())
            return bytes(example.SerializeToString())
    return " ".join(rng.choice(_WORDS, 8)).encode()
