"""Follows a table back through the scatters that made it. A DynamicUpdate counts as one."""

from tfbridge.ir import DynamicUpdate, Graph, Reshape, Scatter, Value


def _is_whole(value: Value) -> bool:
    return isinstance(value.op, DynamicUpdate) and value.inputs[1].shape == value.shape


def lineage(value: Value) -> list[Value]:
    """The value, and each one that it is a reshape of or a scatter into, down to the first."""
    found = [value]
    while isinstance(found[-1].op, Reshape | Scatter | DynamicUpdate) and not _is_whole(found[-1]):
        found.append(found[-1].inputs[0])
    return found


def scatter_chains(graph: Graph) -> dict[int, list[Value]]:
    """By output, for each update that only scatters into its own input: those scatters, in order."""
    chains = {}
    for output, port in graph.updates.items():
        *steps, first = lineage(graph.outputs[output])
        scatters = [step for step in reversed(steps) if not isinstance(step.op, Reshape)]
        if scatters and first is graph.inputs[port]:
            chains[output] = scatters
    return chains
