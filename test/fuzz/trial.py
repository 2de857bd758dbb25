"""One program on the bridge: what ran where, and whether it gave TensorFlow's answer."""

import contextlib
import re
import traceback
from dataclasses import dataclass, field, replace
from unittest import mock

import tensorflow as tf

import tfbridge
from test.fuzz.oracle import MANY_SHADOWS, Refused, Unsound, answers
from test.fuzz.ways import WAYS, NotTraced
from test.support.numbers import assert_close
from tfbridge.bridge.api import plugin
from tfbridge.bridge.execute import kernel
from tfbridge.bridge.graph import kinds, subgraphs
from tfbridge.bridge.normalize.random import STATELESS_TWINS
from tfbridge.errors import InputError
from tfbridge.ir import TensorType
from tfbridge.translate.driver import Translation


@dataclass
class Trial:
    verdict: str = "matched"
    """Or "failed", or the reason why the program decides nothing."""
    detail: str = ""
    ops: set = field(default_factory=set)
    """The op types that reached their translators, and NoOp if a cluster held one."""
    bridged: set = field(default_factory=set)
    left: set = field(default_factory=set)
    """Like `bridged` the numbers of steps: those that stayed with TensorFlow."""
    fallbacks: list = field(default_factory=list)

    def fails_like(self, other):
        return self.verdict == "failed" and self.detail.split()[0] == other.detail.split()[0]


def _step_numbers(node_name):
    return map(int, re.findall(r"step(\d+)_", node_name)[-1:])


@contextlib.contextmanager
def _watching(trial):
    """A cluster is translated at its first run, so the translators see just the ops that the bridge runs."""
    translate_node, rewrite_graph = Translation.translate_node, plugin.rewrite_graph
    is_untranslated = subgraphs.is_untranslated

    def translating(self, node, operands):
        trial.ops.add(node.op)
        trial.bridged.update(_step_numbers(node.name))
        return translate_node(self, node, operands)

    def leaving_out(node):
        trial.ops.update({node.op} & {"NoOp"})
        return is_untranslated(node)

    def rewriting(*args, **kwargs):
        try:
            rewritten = rewrite_graph(*args, **kwargs)
        except Exception:
            if not plugin._is_broken(args[0], kwargs["fetches"]):
                trial.fallbacks.append(traceback.format_exc(-4))
            raise
        trial.left.update(number for each in rewritten.fallbacks for number in _step_numbers(each.node))
        return rewritten

    def falling_back(self, name, error):
        trial.fallbacks.append("".join(traceback.format_exception(error, limit=-4)))

    with (
        mock.patch.object(Translation, "translate_node", translating),
        mock.patch.object(subgraphs, "is_untranslated", leaving_out),
        mock.patch.object(plugin, "rewrite_graph", rewriting),
        mock.patch.object(kernel.SharedCluster, "note_fallback", falling_back),
    ):
        yield


def _differences(outcomes, expected):
    """What is wrong, by the call's number and the result's."""
    found = {}
    for call, (outcome, wanted) in enumerate(zip(outcomes, expected)):
        if isinstance(wanted, Refused):
            if not isinstance(outcome, tf.errors.InvalidArgumentError | InputError):
                found[call, None] = (
                    f"TensorFlow raises InvalidArgumentError ({wanted}), but got {outcome!r:.600}"
                )
        elif isinstance(outcome, Exception):
            found[call, None] = f"TensorFlow has an answer, but got {type(outcome).__name__}: {outcome}"
        else:
            for number, (actual, known) in enumerate(zip(outcome, wanted, strict=True)):
                try:
                    assert_close(actual, known.value, known.tolerance)
                except AssertionError as error:
                    found[call, number] = f"result {number} of call {call}, {TensorType.of(actual)}: {error}"
    return found


def _is_ill_conditioned(program, number):
    """Whether some of many shadows, in the steps that lead to one result, break the tolerance themselves."""
    results = program.main.results if number is None else program.main.results[number : number + 1]
    try:
        answers(replace(program, main=replace(program.main, results=results)).pruned(), MANY_SHADOWS, False)
    except Unsound:
        return True
    return False


def _second_look(program, expected, way, differences):
    """The verdict on a mismatch. Only what stock TensorFlow does can excuse it, never the bridge's answer."""
    # Grappler's algebra and oneDNN's kernels change some answers of a graph, with or without the bridge.
    stock = _differences(WAYS[way](program, None), expected)
    verdict = "TensorFlow contradicts itself", next(iter(stock.values()), "")
    for (call, number), text in differences.items():
        if (call, number) not in stock and (call, None) not in stock:
            if not _is_ill_conditioned(program, number):
                return "failed", text
            verdict = "ill-conditioned", text
    return verdict


def run_trial(program, expected, way, backend):
    trial, before = Trial(), tfbridge.stats()
    try:
        with _watching(trial):
            outcomes = WAYS[way](program, {"backend": backend, "precision": program.precision})
    except NotTraced as error:
        trial.verdict, trial.detail = "refused while tracing", str(error)
        return trial
    except Exception as error:
        trial.verdict, trial.detail = "failed", f"{type(error).__name__} {traceback.format_exc(-4)}"
        return trial
    if trial.fallbacks or tfbridge.stats().runtime_fallbacks > before.runtime_fallbacks:
        trial.verdict, trial.detail = "failed", f"It fell back to TensorFlow: {''.join(trial.fallbacks[:1])}"
    elif differences := _differences(outcomes, expected):
        trial.verdict, trial.detail = _second_look(program, expected, way, differences)
    compute = {step.number for step in program.ops if kinds.is_compute(step.op)}
    trial.left &= compute
    trial.bridged = (trial.bridged & compute) - trial.left
    # A stateful random op reaches its translator under the name of its stateless twin.
    trial.ops.update(s.op for s in program.ops if s.op in STATELESS_TWINS and s.number in trial.bridged)
    return trial
