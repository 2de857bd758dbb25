"""Parts the state of a stateful random op from its arithmetic, which a cluster can then hold.

TensorFlow draws two integers by the op's own seeding rules, and they seed the op's stateless twin.
"""

from collections.abc import Container
from dataclasses import replace

import numpy as np
from tensorflow.core.framework.attr_value_pb2 import AttrValue
from tensorflow.core.framework.types_pb2 import DT_INT64

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.contexts import Contexts
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode, alias, placeholder, type_attr
from tfbridge.bridge.graph.library import operands_of, with_operands
from tfbridge.bridge.graph.terms import Speller, Term
from tfbridge.translate import Ref

DRAWS_SEED = "_tfbridge_draws_seed"
STATELESS_TWINS = {
    "RandomUniform": "StatelessRandomUniform",
    "RandomUniformInt": "StatelessRandomUniformInt",
    "RandomStandardNormal": "StatelessRandomNormal",
    "TruncatedNormal": "StatelessTruncatedNormal",
    "Multinomial": "StatelessMultinomial",
}
_INT64 = type_attr(DT_INT64)


def draws_seed(node: ProtoNode) -> bool:
    """Whether the node only feeds a cluster its seed, and so is none of the model's work."""
    return DRAWS_SEED in node.attr


def seed_draws(graph: ProtoGraph) -> list[ProtoNode]:
    return [node for node in graph.having(("RandomUniformInt",)) if draws_seed(node)]


def split_random_ops(graph: ProtoGraph, keep: Container[str]) -> None:
    nodes = [node for node in graph.having(STATELESS_TWINS) if node.name not in keep and not draws_seed(node)]
    for node, anchors in _anchored(graph, nodes):
        graph.add(_twin(node.provisional(), _draw(graph, node, node, anchors)))


def pass_seeds_in(graph: ProtoGraph) -> None:
    """Move each draw out of its loop or branch. A loop counts the seed up, so each turn has its own."""
    nodes = [node for node in graph.having(kinds.STRUCTURED) if any(map(seed_draws, node.bodies))]
    for node, anchors in _anchored(graph, nodes):
        bodies, operands = [body.copy() for body in node.bodies], operands_of(node)
        for owner, draw in [(body, draw) for body in bodies for draw in seed_draws(body)]:
            operands.append((_draw(graph, node, draw, anchors), DT_INT64))
            for body in bodies:
                body.arguments.append(body.add(placeholder(body.fresh("seed"), DT_INT64)).node)
            if node.op in kinds.LOOPS:
                owner.add(_twin(draw, Ref(owner.arguments[-1])))
                seed = Term(Speller(bodies[-1], draw), Ref(bodies[-1].arguments[-1]), DT_INT64)
                bodies[-1].results.append((seed + seed.speller.constant([0, 1], DT_INT64)).ref)
            else:
                owner.add(alias(draw, draw.name, [Ref(owner.arguments[-1])], [DT_INT64]))
                owner.prune()
        graph.add(with_operands(node, operands, bodies))


def _anchored(graph: ProtoGraph, nodes: list[ProtoNode]) -> list[tuple[ProtoNode, list[str]]]:
    """Each node with what its draw waits for: the start of a turn of its loop, and nothing else.

    So a draw parts no cluster, and is in no branch.
    """
    if not nodes:
        return []
    contexts = Contexts(graph)
    turns = {
        contexts.of(merge.name).frames: [merge.name]
        for merge in graph.having(kinds.MERGES)
        if graph.forward_sources(merge) != merge.sources
    }
    return [(node, turns.get(contexts.of(node.name).frames, [])) for node in nodes]


def _draw(graph: ProtoGraph, user: ProtoNode, seeded: ProtoNode, anchors: list[str]) -> Ref:
    s = Speller(graph, ProtoNode(f"{user.name}/seed", "NoOp", device=user.device), anchors)
    limits = np.iinfo(np.int64)
    operands = [s.constant(value, DT_INT64) for value in ([2], limits.min, limits.max)]
    seeding = {"seed": seeded.get("seed"), "seed2": seeded.get("seed2"), DRAWS_SEED: AttrValue(b=True)}
    return s.apply("RandomUniformInt", *operands, Tout=_INT64, **seeding).ref


def _twin(node: ProtoNode, seed: Ref) -> ProtoNode:
    kept = {key: value for key, value in node.attr.items() if key not in ("seed", "seed2", DRAWS_SEED)}
    attr = {"dtype" if key == "Tout" else key: value for key, value in kept.items()}
    place = 2 if node.op == "Multinomial" else 1
    inputs = (*node.inputs[:place], seed, *node.inputs[place:])
    return replace(node, op=STATELESS_TWINS[node.op], inputs=inputs, attr=attr | {"Tseed": _INT64})
