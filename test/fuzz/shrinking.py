"""Cuts a failing program down to a few steps that still fail."""

import contextlib
from dataclasses import replace

import numpy as np

from test.fuzz.oracle import Oracle, Refused, Unsound, answers
from test.fuzz.program import Body, Feed, Step


def _values(program):
    """The first call's tensors, up to a step that fails."""
    oracle = Oracle(precision=program.precision)
    oracle.start(program)
    with contextlib.suppress(Refused, Unsound):
        oracle.run_body(program.main)
    return {
        name: known.value for name, known in oracle.tensors.items() if isinstance(known.value, np.ndarray)
    }


def _simpler(program):
    """Smaller programs, the boldest first."""
    main, values = program.main, _values(program)
    if program.calls > 1:
        yield replace(program, calls=1)
    for name in (name for step in main.steps for name in step.outputs if step.op != "Const"):
        if (name in values or name in main.results) and main.results != (name,):
            yield replace(program, main=replace(main, results=(name,)))
    for step in (step for step in main.steps if step.bodies and step.op != "While"):
        for body in step.bodies:
            ends = [
                Step(name, "Identity", [result], {}, (name,))
                for name, result in zip(step.outputs, body.results)
            ]
            position = main.steps.index(step)
            steps = (*main.steps[:position], *body.steps, *ends, *main.steps[position + 1 :])
            yield replace(program, main=replace(main, steps=steps))
    for step in reversed(main.steps):
        is_result = set(step.outputs) & set(main.results)
        if step.op != "Const" and not is_result and all(name in values for name in step.outputs):
            feeds = {name: Feed(values[name], values[name].shape) for name in step.outputs}
            steps = tuple(other for other in main.steps if other is not step)
            yield replace(program, feeds=program.feeds | feeds, main=Body(steps, main.results))
    if any(feed.declared != feed.value.shape for feed in program.feeds.values()):
        yield replace(
            program, feeds={k: Feed(feed.value, feed.value.shape) for k, feed in program.feeds.items()}
        )


def _weight(program):
    unknown = sum(feed.declared != feed.value.shape for feed in program.feeds.values())
    return len(program.ops), len(program.main.results), program.calls, unknown


def shrink(program, fails):
    """`fails(program, answers)` says whether a program still shows the fault."""
    while True:
        for candidate in map(type(program).pruned, _simpler(program)):
            try:
                if _weight(candidate) < _weight(program) and fails(candidate, answers(candidate)):
                    program = candidate
                    break
            except Unsound:
                continue
        else:
            return program
