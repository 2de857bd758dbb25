"""Gives the stateful random ops of a model that is being exported their seeds from a counter."""

import secrets

import numpy as np
from tensorflow.core.framework import types_pb2
from tensorflow.core.framework.attr_value_pb2 import AttrValue

from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, constant_attrs, type_attr
from tfbridge.bridge.normalize.random import BLOCKS_FOR_A_NUMBER, draws_seed
from tfbridge.translate import Ref
from tfbridge.translate.ops.random import PHILOX

COUNTER = "random_counter"
_INT32, _INT64, _UINT64 = map(type_attr, (types_pb2.DT_INT32, types_pb2.DT_INT64, types_pb2.DT_UINT64))


def seed_draws(graph: ProtoGraph) -> list[ProtoNode]:
    return [node for node in graph.having(("RandomUniformInt",)) if draws_seed(node)]


def draw_seeds_from(graph: ProtoGraph, counter: Ref) -> Ref:
    """Draw the seeds that TensorFlow would, given an int64 that starts at 0. Returns its next value.

    TensorFlow's Philox has `seed` as its key, and `seed2` as the upper half of its counter.
    """

    def add(op: str, *inputs: Ref, **attr: AttrValue) -> Ref:
        return graph.add(ProtoNode(graph.fresh(f"{counter.node}/{op}"), op, inputs, attr=attr))

    def constant(value: object, dtype: AttrValue = _INT64) -> Ref:
        return add("Const", **constant_attrs(value, dtype.type))

    for node in seed_draws(graph):
        seed, seed2 = _seeds(node)
        halves = add("Pack", counter, constant(seed2), T=_INT64, N=AttrValue(i=2))
        state = [add("Bitcast", each, T=_INT64, type=_UINT64) for each in (constant([seed]), halves)]
        shape, *limits = node.inputs
        inputs = shape, *state, constant(PHILOX, _INT32), *limits
        graph.add(node.derive(node.name, "StatelessRandomUniformIntV2", *inputs, dtype=_INT64, Tshape=_INT64))
    return add("AddV2", counter, constant(2 * BLOCKS_FOR_A_NUMBER), T=_INT64)


def _seeds(node: ProtoNode) -> list[int]:
    """Two zeros mean that the op has no seed."""
    seeds = [node.get("seed").i, node.get("seed2").i]
    return seeds if any(seeds) else np.frombuffer(secrets.token_bytes(16), np.int64).tolist()
