"""Narrows a wrong cluster down to its first wrong node, a small case, and its first wrong pass."""

import contextlib
from dataclasses import dataclass, replace
from functools import partial

from tfbridge.cli.faults.cases import Case
from tfbridge.cli.faults.judging import CaseJudge
from tfbridge.ir import Graph, TensorType, evaluate
from tfbridge.ir.types import DTYPE_BY_NAME
from tfbridge.passes.optimizations.pipeline import pipeline
from tfbridge.runtime.preparation import prepare
from tfbridge.translate import TFNode, host_ports

MOST_SHRINKING_TRIALS = 48
BACKEND = "backend"
"""The stage at fault when the IR is right after every pass."""


@dataclass(frozen=True)
class Narrowed:
    node: TFNode
    case: Case
    stage: str
    objection: str


def narrow(case: Case, judge: CaseJudge) -> Narrowed:
    """`case` must be one that the judge objects to."""
    right, wrong, smallest = 0, len(case.subgraph.nodes), case
    while wrong - right > 1:
        middle = (right + wrong) // 2
        if judge.objection(prefix := case.prefix(middle)):
            wrong, smallest = middle, prefix
        else:
            right = middle
    node = smallest.subgraph.nodes[-1]
    smallest = _shrunk(smallest, judge)
    return Narrowed(node, smallest, *_first_wrong_stage(smallest, judge))


def _shrunk(case: Case, judge: CaseJudge) -> Case:
    """Keep the last node, and as few of the others as still go wrong."""
    *earlier, last = [node.name for node in case.subgraph.nodes if node.op != "Const"] or [""]
    smallest, trials = case, 0

    def still_wrong(names: list[str]) -> bool:
        nonlocal smallest, trials
        trials += 1
        piece = case.piece({*names, last}) if trials <= MOST_SHRINKING_TRIALS else None
        if piece is None or not judge.objection(piece):
            return False
        smallest = piece
        return True

    # A fault mostly involves neighbours, so look at the last few nodes first.
    count = 0
    while count < len(earlier) and not still_wrong(earlier[len(earlier) - count :]):
        count = 2 * count + 1
    if count >= len(earlier):
        still_wrong(earlier)
    kept = earlier[max(len(earlier) - count, 0) :]
    step = len(kept)
    while step:
        step, start = (step + 1) // 2, 0
        while start < len(kept):
            fewer = kept[:start] + kept[start + step :]
            kept, start = (fewer, start) if still_wrong(fewer) else (kept, start + step)
        if step == 1:
            break
    return smallest


def _first_wrong_stage(case: Case, judge: CaseJudge) -> tuple[str, str]:
    reference, options = judge.reference(case), replace(judge.like.options, offload="all")
    operands = [*case.inputs, *case.weights]
    known = {port: operands[port] for port in host_ports(case.subgraph)}
    graphs: list[Graph] = []
    # A pass that raises is the one after the last that was seen.
    with contextlib.suppress(Exception):
        prepare(
            case.subgraph,
            list(map(TensorType.of, operands)),
            known,
            options,
            lambda _, g: graphs.append(g),
            judge=lambda a: a.holds([case.weights[i] for i in a.sources]),
        )
    half = DTYPE_BY_NAME[options.precision] if options.precision in ("float16", "bfloat16") else None
    stages = ["translate", *(step.__name__ for step in pipeline(half)), "split_weight_work"]
    for stage, graph in zip(stages, graphs):
        if objection := reference.objection(partial(evaluate, graph, case.inputs, case.weights)):
            return stage, objection
    if objection := reference.objection(partial(judge.run, case, "CPU")):
        return stages[len(graphs)], objection
    return BACKEND, reference.objection(partial(judge.run, case)) or "it does not go wrong every time"
