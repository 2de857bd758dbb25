"""What each op that writes variables computes, as a function of their old values."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from tfbridge.bridge.graph.graph import RESOURCE
from tfbridge.bridge.graph.nodes import to_value
from tfbridge.bridge.graph.terms import Speller, Term
from tfbridge.bridge.normalize.writes.precedence import dtype_of
from tfbridge.translate import Ref

Compute = Callable[..., Term | Sequence[Term]]
Registered = TypeVar("Registered", bound=Compute)


@dataclass(frozen=True)
class Formula:
    compute: Compute
    dense: tuple[str, ...] | None
    """The operands that must have the variables' shape, if all others must be scalars."""


FORMULAS: dict[str, Formula] = {}


def formula(*ops: str, dense: tuple[str, ...] | None = None) -> Callable[[Registered], Registered]:
    """Register `compute(*inputs, **attributes)`, which gets old values in the place of handles.

    It returns the new value of each variable. The attribute `op` is its type.
    """

    def register(compute: Registered) -> Registered:
        FORMULAS.update(dict.fromkeys(ops, Formula(compute, dense)))
        return compute

    return register


def spell(s: Speller, old: Mapping[int, Ref]) -> list[Ref]:
    """The formula of the speller's parent. `old` has the value of each variable by its input's position."""
    write, each = s.parent, FORMULAS[s.parent.op]
    inputs = [
        Term(s, old[position], dtype_of(write)) if enum == RESOURCE else Term(s, ref, enum)
        for position, (ref, enum) in enumerate(zip(write.inputs, write.input_types()))
    ]
    parameters = inspect.signature(each.compute).parameters
    if each.dense is not None:
        dense = [i for i, name in zip(range(len(inputs)), parameters) if i in old or name in each.dense]
        s.checks.append(s.sum(*(inputs[i] for i in dense)).ref.node)
        inputs = [x if i in dense else s.shaped(x, ()) for i, x in enumerate(inputs)]
    names = [name for name, p in parameters.items() if p.kind is p.KEYWORD_ONLY]
    attrs = {name: write.op if name == "op" else to_value(write.get(name)) for name in names}
    results = each.compute(*inputs, **attrs)
    return [term.ref for term in ([results] if isinstance(results, Term) else results)]


@formula("AssignAddVariableOp")
def assign_add(var: Term, value: Term) -> Term:
    return var.speller.sum(var, value)


@formula("AssignSubVariableOp", dense=("value",))
def assign_sub(var: Term, value: Term) -> Term:
    return var - value
