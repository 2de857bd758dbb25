"""Draws a whole program from a seed."""

import importlib
import pkgutil
from dataclasses import replace

import numpy as np

from test.fuzz import generators
from test.fuzz.draft import Draft, Fails
from test.fuzz.generators.registry import GENERATORS, choose, draw_op
from test.fuzz.oracle import FEW_SHADOWS, Refused, Unsound, answers
from test.fuzz.program import WRITES, Body, Program, Step
from test.fuzz.seeds import featured_op, precision_of
from tfbridge.translate import REGISTRY

for _family in pkgutil.iter_modules(generators.__path__):
    importlib.import_module(f"{generators.__name__}.{_family.name}")

FEWEST_OPS, MOST_OPS = 5, 60
FAULTY_SHARE = 0.12

NEVER_SPOILED = WRITES | {"NoOp", "ResourceGather"}
"""Given a faulty operand these abort stock TensorFlow, read memory that is not theirs, or are not its ops."""

MAKE_LISTS = {"EmptyTensorList"} | {
    f"TensorList{verb}"
    for verb in [
        "FromTensor",
        "PopBack",
        "PushBack",
        "Reserve",
        "Resize",
        "ScatterIntoExistingList",
        "ScatterV2",
        "SetItem",
        "Split",
    ]
}


def ops_without_generator():
    return sorted(REGISTRY.keys() - GENERATORS.keys())


def _program(g, also=()):
    """The program whose results are the tensors that nothing reads, and `also`."""
    read = set().union(*(step.reads for step in g.steps))
    made = [name for step in g.steps for name in step.outputs]
    arrays = {x.name for x in g.pool}
    results = [name for name in made if name in also or (name in arrays and name not in read)]
    return Program(g.feeds, g.variables, Body(tuple(g.steps), tuple(results)), precision=g.precision).pruned()


def _size(g):
    return sum(step.op != "Const" for step in Body(tuple(g.steps), ()).walk())


def _add_fault(g):
    """Returns the outputs of a last step that TensorFlow refuses, or None if it took all that were tried."""
    for _ in range(4):
        op = choose(g)
        g.spoils = None if op in NEVER_SPOILED else op
        try:
            draw_op(g, op)
        except Fails:
            if op in MAKE_LISTS:  # A bundle cannot return one.
                g.steps.append(Step(g.name(), "TensorListLength", list(g.steps[-1].outputs), {}, (g.name(),)))
            return g.steps[-1].outputs
    return None


def _attempt(g, seed, most_ops):
    # Most graphs are small, and so cheap. One in six has more than 30 of the 60 ops.
    size = round(FEWEST_OPS * (most_ops / FEWEST_OPS) ** (g.random.random() ** 1.8))
    is_faulty = g.chance(FAULTY_SHARE)
    featured = featured_op(seed)
    for _ in range(8):
        if featured not in GENERATORS or draw_op(g, featured):
            break
    while _size(g) < size - is_faulty:
        draw_op(g, choose(g))
    failing = _add_fault(g) if is_faulty else None
    program = _program(g, [*(x.name for x in g.pool if g.chance(0.1)), *(failing or ())])
    if failing is not None:
        return program, [Refused()]
    return program, [[g.oracle.tensors[name] for name in program.main.results]]


def draw_program(seed, exportable=False, most_ops=MOST_OPS, shadows=FEW_SHADOWS):
    """A sound program, and its `answers`."""
    for attempt in range(100):
        with np.errstate(all="ignore"):
            draft = Draft(100 * seed + attempt, exportable, shadows, precision_of(seed))
            program, expected = _attempt(draft, seed, most_ops)
        if FEWEST_OPS <= len(program.ops) <= most_ops and program.main.results:
            break
    else:
        raise RuntimeError(f"No program of the right size for seed {seed}.")
    if not isinstance(expected[0], Refused) and any(step.op in WRITES for step in program.ops):
        try:
            twice = replace(program, calls=2)
            return twice, answers(twice, shadows)
        except Unsound:
            pass
    return program, expected
