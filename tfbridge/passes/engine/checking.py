"""Runs the verifier after each pass, when asked to."""

import functools
from collections.abc import Callable

from tfbridge.ir import Graph, verify

Pass = Callable[[Graph], Graph]

VERIFY = False
"""Tests switch this on. It costs about as much as the passes themselves."""


def check(graph: Graph) -> Graph:
    if VERIFY:
        verify(graph)
    return graph


def checked(step: Pass) -> Pass:
    @functools.wraps(step)
    def run(graph: Graph) -> Graph:
        return check(step(graph))

    return run
