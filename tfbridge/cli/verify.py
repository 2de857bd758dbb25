"""Compare the bridge's answers with stock TensorFlow's, and find the cause of a mismatch.

Usage: tfbridge verify MODEL [--inputs FILE.npz] [--shape NAME=SIZES] [--tolerance ERROR]

Each output must have TensorFlow's shape and dtype, its NaNs and infinities in the same places, and a
small relative L2 error. On a mismatch it bisects to the first TF node and the first pass that differ,
writes a small reproducer, and exits with 1.

Examples:
  tfbridge verify saved_model/ --inputs batch.npz
  tfbridge verify model.keras --shape 4,224,224,3 --precision float16
  tfbridge verify model.safetensors --backend GPU --json
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from absl import flags

import tfbridge
from tfbridge.cli import names
from tfbridge.cli.calls import Call, precision_of, recorded_calls
from tfbridge.cli.command import (
    CommandError,
    Result,
    UsageError,
    define_options,
    expect_arguments,
    one_line,
    read_options,
)
from tfbridge.cli.inputs import define_input_flags, describe, one_example
from tfbridge.cli.models import define_model_flags, open_model
from tfbridge.cli.models.base import RefusedError
from tfbridge.cli.terminal import plural, say, table, working
from tfbridge.cli.tolerances import tolerance_for
from tfbridge.errors import BridgeError, InputError
from tfbridge.ir import Array, TensorType
from tfbridge.ir.comparison import distance
from tfbridge.runtime.bundle import BundleError
from tfbridge.runtime.state import Variable


@dataclass
class Output:
    name: str
    type: str
    error: float
    tolerance: float
    flaw: str
    passed: bool = field(init=False)

    def __post_init__(self) -> None:
        self.allow(self.tolerance)

    def allow(self, error: float) -> None:
        self.tolerance = max(self.tolerance, error)
        self.passed = self.error <= self.tolerance


@dataclass
class Fault:
    node: str
    op: str
    stage: str
    """The name of a pass, or "translate" or "backend" for what comes before and after them."""
    symptom: str
    reproducer: str = ""
    reproducer_nodes: int = 0

    def __str__(self) -> str:
        places = {"translate": "its translation", "backend": "the backend, after the last pass"}
        place = places.get(self.stage, f"the pass {self.stage}")
        node = f"{self.op} '{self.node}'"
        return f"The first node that differs is {node}. It first differs in {place}: {self.symptom}."


@dataclass
class Verification(Result):
    model: str
    inputs: dict[str, str]
    backend: str
    precision: str
    cluster_runs: int
    runtime_fallbacks: int
    outputs: list[Output]
    notes: list[str]
    fault: Fault | None = None
    passed: bool = False

    @property
    def exit_code(self) -> int:
        return int(not self.passed)

    def show(self) -> None:
        say(f"Model:   {self.model}\nInputs:  {describe(self.inputs)}")
        runs = plural(self.cluster_runs, "cluster run")
        say(f"Backend: {self.backend}, float32 products in {self.precision}, {runs}\n")
        rows = [
            (
                o.name,
                o.type,
                o.flaw or f"{o.error:.1e}",
                f"{o.tolerance:.1e}",
                "ok" if o.passed else "MISMATCH",
            )
            for o in self.outputs
        ]
        if rows:
            table(("Output", "Type", ">Error", ">Limit", ""), rows)
            say()
        for note in self.notes:
            say(note)
        if self.fault:
            size = plural(self.fault.reproducer_nodes, "node")
            say(str(self.fault))
            say(f"Wrote a reproducer of {size} to {self.fault.reproducer}")
        say("PASSED" if self.passed else "FAILED")


def define_flags(values: flags.FlagValues) -> None:
    text = "The relative L2 error to allow. By default it follows the dtype and TensorFlow's own rounding."
    flags.DEFINE_float("tolerance", None, text, lower_bound=0, flag_values=values)
    flags.DEFINE_string(
        "reproducer", "tfbridge-reproducer", "The folder to write one to.", flag_values=values
    )
    define_input_flags(values)
    define_model_flags(values)
    define_options(values)


def execute(arguments: Sequence[str], values: flags.FlagValues) -> Verification:
    (path,) = expect_arguments(arguments, "MODEL")
    options = read_options(values)
    if math.isnan(values.tolerance or 0):
        raise UsageError("--tolerance must be a number.")
    model = open_model(path, values)
    stock, bridged = model.repeatable(model.stock()), model.repeatable(model.bridged(options))
    example = one_example(model, values)
    with working("Running stock TensorFlow"), example.blamed():
        expected = stock(example.arrays)

    before, actual, failure = tfbridge.stats(), [], None
    with working("Running the bridge"), recorded_calls() as calls:
        try:
            actual = bridged(example.arrays)
        except (RefusedError, InputError, BridgeError, BundleError) as error:
            failure = one_line(error, 1000)
        except Exception as error:
            # A bundle lets a bug of ours through, and finding its node is this command's job.
            failure = f"tfbridge has a bug: {type(error).__name__}: {one_line(error, 1000)}"
    after = tfbridge.stats()
    if not calls:
        raise CommandError(
            failure or "Nothing was offloaded, so there is nothing to verify. See tfbridge explain."
        )
    precision = precision_of(calls[0].executable)
    result = Verification(
        model=str(model.location),
        inputs=example.described,
        backend=calls[0].executable.backend.name,
        precision=precision,
        cluster_runs=after.cluster_runs - before.cluster_runs,
        runtime_fallbacks=after.runtime_fallbacks - before.runtime_fallbacks,
        outputs=_compare(model.output_names, actual, expected, precision, values.tolerance),
        notes=[*model.notes, *example.notes],
    )
    if failure:
        result.notes.append(f"Stock TensorFlow runs these inputs, but the bridge does not. {failure}")
    elif result.runtime_fallbacks or not result.cluster_runs:
        result.notes.append("TensorFlow ran a cluster in the bridge's place.")
    if failure or result.runtime_fallbacks or not all(output.passed for output in result.outputs):
        with working("Looking for the first difference"):
            _investigate(result, calls, values)
        if not result.fault and not all(output.passed for output in result.outputs):
            repeated = _compare(
                model.output_names, stock(example.arrays), expected, precision, values.tolerance
            )
            result.notes.append(_without_fault(all(output.passed for output in repeated)))
    agrees = all(output.passed for output in result.outputs)
    result.passed = agrees and result.cluster_runs > 0 and not (failure or result.fault)
    return result


def _compare(
    output_names: Sequence[str],
    actual: Sequence[Array],
    expected: Sequence[Array],
    precision: str,
    tolerance: float | None,
) -> list[Output]:
    outputs = []
    for name, ours, theirs in zip(output_names, actual, expected):
        error, flaw = distance(ours, theirs)
        limit = tolerance_for(theirs.dtype, precision) if tolerance is None else tolerance
        outputs.append(
            Output(name, str(TensorType.of(theirs)).replace("object", "string"), error, limit, flaw)
        )
    return outputs


def _investigate(result: Verification, calls: Sequence[Call], values: flags.FlagValues) -> None:
    """Find the fault in the first cluster that is wrong on its own. If none is, allow for rounding."""
    from tfbridge.cli.faults.bisection import narrow
    from tfbridge.cli.faults.cases import Case
    from tfbridge.cli.faults.judging import ROUNDING_ALLOWANCE, CaseJudge
    from tfbridge.cli.faults.reproducer import write_reproducer

    references = []
    for call in calls:
        judge = CaseJudge(call.executable, values.tolerance)
        inputs = [x.read() if isinstance(x, Variable) else x for x in call.inputs]
        case = Case(call.executable.subgraph, inputs, [weight.array for weight in call.weights.each])
        references.append(judge.reference(case))
        if references[-1].objection(lambda: judge.run(case)):  # noqa: B023
            found = narrow(case, judge)
            fault = result.fault = Fault(
                names.short(found.node.name), found.node.op, found.stage, found.objection
            )
            folder = write_reproducer(Path(values.reproducer).expanduser(), found.case, judge, str(fault))
            fault.reproducer = str(folder)
            fault.reproducer_nodes = sum(node.op != "Const" for node in found.case.subgraph.nodes)
            return
    missed = [output for output in result.outputs if not output.passed]
    if missed and values.tolerance is None:
        rounding = max((error for reference in references for error in reference.rounding), default=0.0)
        # The bridge may be that far from float64 on one side while TensorFlow is on the other.
        allowed = (ROUNDING_ALLOWANCE + 1) * rounding
        if all(allowed <= output.tolerance for output in missed):
            return
        for output in missed:
            output.allow(allowed)
        result.notes.append(
            f"At this precision stock TensorFlow is itself {rounding:.1e} from float64 on these inputs, "
            "and the limit allows for that."
        )


def _without_fault(is_repeatable: bool) -> str:
    if not is_repeatable:
        return "Stock TensorFlow differs from itself between two runs: the model has state or random ops."
    return (
        "Each cluster agrees with TensorFlow on its own. So either the ops left to TensorFlow magnify "
        "the clusters' rounding, or the graph was rewritten wrongly; TFBRIDGE_DUMP_DIR saves it."
    )
