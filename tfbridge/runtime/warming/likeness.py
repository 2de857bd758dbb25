"""Names a cluster by what it computes. A SavedModel's node names depend on how it is called."""

from collections import Counter

from tfbridge.runtime.digests import digest
from tfbridge.translate import Ref, Subgraph


def silhouette(subgraph: Subgraph) -> bytes:
    """Quick to find, and equal wherever `likeness` is."""
    return digest(Counter(node.op for node in subgraph.nodes if node.op != "Identity"))


def likeness(subgraph: Subgraph) -> bytes:
    """Equal for clusters that can take each other's calls."""
    ports = subgraph.inputs + subgraph.weights
    known: dict[str, object] = {port.name: position for position, port in enumerate(ports)}
    aliases: dict[str, tuple[object, int]] = {}

    def named(ref: Ref) -> tuple[object, int]:
        return aliases.get(ref.node) or (known[ref.node], ref.output)

    for node in subgraph.nodes:
        if node.op == "Identity":
            aliases[node.name] = named(node.inputs[0])
        else:
            known[node.name] = digest(node.op, node.attrs, list(map(named, node.inputs)))
    outputs, dtypes = list(map(named, subgraph.outputs)), [port.dtype for port in ports]
    return digest(set(known.values()), outputs, dtypes, len(subgraph.inputs), subgraph.updated_ports())
