"""Which clusters could pay for their copies, judged from their ops alone.

An op that does a fixed amount of work per element is bound by memory, and the host's memory is faster than
PCIe. Only an op that reuses its operands can win the copies back. Whether it does depends on the shapes,
which the runtime weighs for each signature.
"""

from collections.abc import Iterable

from tfbridge.bridge.graph import Node

REASON = 'with offload="profitable", a cluster with no product or convolution cannot pay for its copies'
_PAYING_PREFIXES = ("MatMul", "BatchMatMul", "Conv", "DepthwiseConv")


def could_pay(nodes: Iterable[Node]) -> bool:
    return any(
        node.op.startswith(_PAYING_PREFIXES)
        or (node.op == "Einsum" and len(node.inputs) == 2)
        or any(could_pay(body.nodes.values()) for body in node.bodies)
        for node in nodes
    )
