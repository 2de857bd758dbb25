"""What a seed decides before its graph is drawn. Needs no TensorFlow."""

import itertools
import random

from tfbridge.translate import REGISTRY

_WAYS = ["plugin", "function", "session", "session", "bundle"]
_PRECISIONS = ["float32"] * 5 + ["float16", "float16", "bfloat16"]


def way_in(seed):
    return random.Random(seed).choice(_WAYS)


def precision_of(seed):
    return random.Random(f"precision {seed}").choice(_PRECISIONS)


def featured_op(seed):
    """The op that a graph starts with. Each has its turn, so that a short run reaches all of them."""
    return sorted(REGISTRY)[seed % len(REGISTRY)]


def seeds_featuring(op):
    return itertools.count(sorted(REGISTRY).index(op), len(REGISTRY))
