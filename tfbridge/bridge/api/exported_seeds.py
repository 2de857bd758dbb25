"""Gives the stateful random ops of a model that is being exported their seeds from a counter."""

import secrets

import numpy as np
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.types_pb2 import DT_INT32, DT_INT64, DT_UINT64

from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, type_attr
from tfbridge.bridge.graph.terms import Speller, Term
from tfbridge.bridge.normalize.generators import BLOCKS_FOR_A_NUMBER
from tfbridge.bridge.normalize.random import seed_draws
from tfbridge.translate import Ref
from tfbridge.translate.ops.random import PHILOX

COUNTER = "random_counter"


def draw_seeds_from(graph: ProtoGraph, counter: Ref) -> Ref:
    """Draw the seeds that TensorFlow would, given an int64 that starts at 0. Returns its next value.

    TensorFlow's Philox has `seed` as its key, and `seed2` as the upper half of its counter.
    """
    s = Speller(graph, graph.nodes[counter.node])
    count, int64 = Term(s, counter, DT_INT64), type_attr(DT_INT64)
    for node in seed_draws(graph):
        seed, seed2 = _seeds(node)
        halves = s.apply("Pack", count, count.like(seed2), N=AttrValue(i=2))
        state = [s.bitcast(each, DT_UINT64).ref for each in (s.constant([seed], DT_INT64), halves)]
        shape, *limits = node.inputs
        inputs = shape, *state, s.constant(PHILOX, DT_INT32).ref, *limits
        graph.add(node.derive(node.name, "StatelessRandomUniformIntV2", *inputs, dtype=int64, Tshape=int64))
    return (count + 2 * BLOCKS_FOR_A_NUMBER).ref


def _seeds(node: ProtoNode) -> list[int]:
    """Two zeros mean that the op has no seed."""
    seeds = [node.get("seed").i, node.get("seed2").i]
    return seeds if any(seeds) else np.frombuffer(secrets.token_bytes(16), np.int64).tolist()
