"""A random graph as plain records, which can be evaluated, traced, cut down and printed."""

from dataclasses import dataclass, field, replace

import numpy as np

WRITES = frozenset(
    {"AssignVariableOp", "AssignAddVariableOp", "AssignSubVariableOp", "ResourceApplyGradientDescent"}
    | {"ResourceScatterAdd", "ResourceScatterSub", "ResourceScatterUpdate"}
)
EFFECTS = WRITES | {"Assert", "NoOp"}


def flat(items):
    """The items of an op's inputs, some of which are lists."""
    return [leaf for item in items for leaf in (item if isinstance(item, list) else [item])]


def mapped(function, items):
    return [list(map(function, item)) if isinstance(item, list) else function(item) for item in items]


@dataclass(frozen=True, eq=False)
class Step:
    """One op. Tensors and variables are named by numbers that are unique in their program.

    "If" and "Case" take a selector and have a body for each branch. "While" takes a trip count and the loop's
    variables, and its body's first parameter is the counter. A body reads outer tensors freely.
    """

    number: int
    op: str
    inputs: list = field(default_factory=list)
    attrs: dict = field(default_factory=dict)
    outputs: tuple = ()
    bodies: tuple = ()

    @property
    def reads(self):
        inner = (name for body in self.bodies for name in body.reads)
        return {*flat(self.inputs), *inner}

    @property
    def has_effect(self):
        return self.op in EFFECTS or any(step.has_effect for body in self.bodies for step in body.steps)


@dataclass(frozen=True)
class Body:
    steps: tuple
    results: tuple
    parameters: tuple = ()

    @property
    def reads(self):
        return set(self.results).union(*(step.reads for step in self.steps))

    def walk(self):
        for step in self.steps:
            yield step
            for body in step.bodies:
                yield from body.walk()

    def pruned(self):
        needed, kept = set(self.results), []
        for step in reversed(self.steps):
            if step.has_effect or needed.intersection(step.outputs):
                kept.append(replace(step, bodies=tuple(body.pruned() for body in step.bodies)))
                needed |= kept[-1].reads
        return replace(self, steps=tuple(reversed(kept)))

    def lines(self):
        for step in self.steps:
            arguments = [str(mapped("t{}".format, step.inputs))[1:-1].replace("'", "")] if step.inputs else []
            arguments += [f"{name}={_show(value)}" for name, value in step.attrs.items()]
            targets = "".join(f"t{name} " for name in step.outputs)
            yield f"{targets}{'= ' * bool(targets)}{step.op}({', '.join(arguments)})"
            for body in step.bodies:
                yield "  body" + "".join(f" t{name}" for name in body.parameters)
                yield from (f"    {line}" for line in body.lines())
        yield "return" + "".join(f" t{name}" for name in self.results)


@dataclass(frozen=True)
class Feed:
    value: np.ndarray
    declared: tuple | None
    """The shape that the trace is told: None for an unknown size or rank."""


@dataclass(frozen=True)
class Program:
    feeds: dict
    variables: dict
    main: Body
    calls: int = 1
    """A later call sees the variables as the one before left them."""
    precision: str = "float32"

    @property
    def ops(self):
        """The steps that count towards a graph's size."""
        return [step for step in self.main.walk() if step.op != "Const"]

    def pruned(self):
        main = self.main.pruned()
        read = main.reads
        feeds, variables = (
            {k: v for k, v in each.items() if k in read} for each in (self.feeds, self.variables)
        )
        return replace(self, feeds=feeds, variables=variables, main=main)

    def __str__(self):
        feeds = [f"t{name} = feed {x.declared}: {_show(x.value)}" for name, x in self.feeds.items()]
        variables = [f"t{name} = variable: {_show(value)}" for name, value in self.variables.items()]
        return "\n".join(
            [*feeds, *variables, *self.main.lines(), f"calls: {self.calls}, in {self.precision}"]
        )


def _show(value):
    if not isinstance(value, np.ndarray):
        return str(value)
    shown = ", ".join(map(str, value.ravel()[:24])) + ", ..." * (value.size > 24)
    return f"{value.dtype.name}{list(value.shape)}({shown})"
