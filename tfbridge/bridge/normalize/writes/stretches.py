"""Groups the reads and writes of a variable between which nothing else can see it or change it."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise

from tfbridge.bridge.graph.contexts import Context, Contexts
from tfbridge.bridge.graph.graph import ProtoGraph, ProtoNode
from tfbridge.bridge.normalize.writes.handles import handles_of, possible_aliases, variable_of
from tfbridge.bridge.normalize.writes.precedence import Precedence, is_access, is_write, members, union
from tfbridge.passes.analysis.components import components
from tfbridge.translate import Ref


@dataclass(frozen=True)
class Stretch:
    """Accesses to one variable, or to those that one op writes together, in topological order."""

    reads: list[ProtoNode]
    writes: list[ProtoNode]
    chains: dict[Ref, list[ProtoNode]]
    """The writes of each variable."""
    fences: list[Ref]
    """What its first read must wait for."""


class Stretches:
    def __init__(self, graph: ProtoGraph, may_alias: bool) -> None:
        accesses = [node for node in graph.ordered() if is_access(node)]
        self.variables = {n.name: [variable_of(graph, ref) for ref in handles_of(n)] for n in accesses}
        """By access."""
        used = dict.fromkeys(variable for each in self.variables.values() for variable in each)
        self._aliases = possible_aliases(graph, used) if may_alias else {}
        written = {v for node in accesses if is_write(node) for v in self.variables[node.name]}
        unsteady = written | self._aliases.keys()
        reads = graph.having(("ReadVariableOp",))
        self.weight_reads = [node for node in reads if self.variables[node.name][0] not in unsteady]
        accesses = [node for node in accesses if self.variables[node.name][0] in written]
        self.precedence = Precedence(graph, accesses)
        self.accesses: dict[Ref, list[ProtoNode]] = defaultdict(list)
        contexts = Contexts(graph)
        by_context: dict[Context, list[ProtoNode]] = defaultdict(list)
        for node in accesses:
            by_context[contexts.of(node.name)].append(node)
            for variable in self.variables[node.name]:
                self.accesses[variable].append(node)
        self.all = [stretch for nodes in by_context.values() for stretch in self._split(nodes)]

    def bits(self, nodes: list[ProtoNode]) -> int:
        return union(self.precedence.bit[node.name] for node in nodes)

    def _split(self, accesses: list[ProtoNode]) -> list[Stretch]:
        """A fence that comes after no access, such as the fetch of a batch, parts nothing."""
        order = self.precedence
        parting = order.fences_after(self.bits(accesses))
        first: dict[tuple[Ref, int], str] = {}
        edges = [
            (node.name, first.setdefault((variable, order.fences[node.name] & parting), node.name))
            for node in accesses
            for variable in self.variables[node.name]
        ]
        by_name = {node.name: node for node in accesses}
        stretches = []
        for names in components(by_name, edges):
            nodes = [by_name[name] for name in sorted(names, key=order.bit.__getitem__)]
            writes = list(filter(is_write, nodes))
            chains = defaultdict(list)
            for write in writes:
                for variable in self.variables[write.name]:
                    chains[variable].append(write)
            fences = members(union(order.fences[name] for name in names), order.fence_list)
            if writes:
                stretches.append(Stretch([n for n in nodes if not is_write(n)], writes, chains, list(fences)))
        return stretches

    def doubt(self, stretch: Stretch) -> str | None:
        """Why the value that each access meets cannot be told from the graph, if it cannot."""
        after = self.precedence.accesses
        own = stretch.reads + stretch.writes
        unfenced = union(after[node.name] for node in own) & ~self.bits(own)
        unfenced &= ~union(after[fence.node] for fence in stretch.fences)
        for variable, chain in stretch.chains.items():
            if variable in self._aliases:
                return f"'{variable.node}' and '{self._aliases[variable].node}' may be the same variable"
            for earlier, later in pairwise(chain):
                if earlier is later:
                    return f"'{later.name}' takes one variable twice"
                if not after[later.name] & self.precedence.bit[earlier.name]:
                    return f"nothing orders '{earlier.name}' and '{later.name}', which write one variable"
            if unfenced & self.bits(list(filter(is_write, self.accesses[variable]))):
                return "another stateful op may come between the variable's writes"
        return None
