"""Evaluates a program op by op in stock TensorFlow, and refuses any step that could not be compared soundly.

Beside each tensor run a few shadows: the same computation with the noise that rounding.py allows. A step is
sound if its shadows agree with it exactly where it is discrete or not finite, and otherwise well within the
tolerance. A correct backend is one more such shadow, so a mismatch on a sound program is a fault.
"""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np
import tensorflow as tf
from tensorflow.python.eager import context
from tensorflow.python.framework.ops import EagerTensor

from test.fuzz.building import apply
from test.fuzz.domains import why_not_compared
from test.fuzz.program import flat, mapped
from test.fuzz.ranges import why_out_of_range
from test.fuzz.rounding import (
    INEXACT,
    Rounding,
    finite_magnitudes,
    grain,
    rounding_of,
    shaken,
    wide,
    with_either_zero,
)
from test.support.numbers import TOLERANCES
from tfbridge.ir.types import BF16, COMPLEX, DTYPE_BY_NAME, F16, F32, HALVES

FEW_SHADOWS, MANY_SHADOWS = 4, 32
MOST_ELEMENTS = 2048


class Unsound(Exception):
    """The step has no answer that a correct backend must give."""


class Refused(Exception):
    """TensorFlow raised InvalidArgumentError, so the bridge must."""


@dataclass(frozen=True)
class Known:
    value: object
    """An array, or TensorFlow's own tensor for a TensorList."""
    shadows: object = None
    tolerance: float = 0
    """That of the coarsest dtype in which the value or its sources were rounded. 0 if none was."""

    def shadow(self, number):
        return self.value if self.shadows is None else self.shadows[number]


def _to_tensor(x):
    # Many times quicker than tf.constant.
    return x if isinstance(x, EagerTensor) else EagerTensor(x, "")


def _execute(op, inputs, attrs):
    if op.startswith("Segment") and op.endswith("V2"):  # The CPU has no kernel for these outside XLA.
        op = f"Unsorted{op.removesuffix('V2')}"
    try:
        outputs = apply(op, mapped(_to_tensor, inputs), attrs)
    except tf.errors.InvalidArgumentError as error:
        if "Value for attr" in error.message or "OpKernel" in error.message:
            raise Unsound(f"{op}: no kernel") from None
        raise Refused(error.message) from None
    except (tf.errors.OpError, TypeError, ValueError) as error:
        raise Unsound(f"{op}: {type(error).__name__}") from None
    if op.startswith("FusedBatchNorm"):
        outputs = outputs[:3]  # The others are scratch memory.
    return [x if x.dtype is tf.variant else np.asarray(x.numpy()) for x in outputs]


def _is_inexact(x):
    return isinstance(x, np.ndarray) and x.dtype in INEXACT


def _never_rounds(step, inputs, result, rounding):
    """Whether all terms and partial sums are small multiples of one power of two."""
    if step.op == "BatchMatMulV3":
        inputs = mapped(lambda x: x if _is_inexact(x) else x.astype(result.dtype), inputs)
    operands = [x for x in flat(inputs) if _is_inexact(x)]
    grains = [grain(x) for x in operands]
    unit = min(grains, default=1) if rounding is Rounding.SUM else math.prod(grains)
    if not unit:
        return False
    largest = [finite_magnitudes(x).max(initial=0) for x in operands]
    terms = sum(x.size for x in operands)
    limit = unit * 2.0 ** (ml_dtypes.finfo(result.dtype).nmant + 1)
    if terms * (sum(largest) if rounding is Rounding.SUM else math.prod(largest)) <= limit:
        return True
    sizes = mapped(lambda x: finite_magnitudes(x).astype(x.dtype) if _is_inexact(x) else x, inputs)
    return np.abs(wide(_execute(step.op, sizes, step.attrs)[0])).max(initial=0) + sum(largest) < limit


def _check_spread(op, value, shadows, tolerance, with_margin):
    value, shadows = wide(value).ravel(), wide(shadows).reshape(len(shadows), -1)
    finite = np.isfinite(value)
    if not finite.all():
        special, others = value[~finite], shadows[:, ~finite]
        if not ((others == special) | (np.isnan(others) & np.isnan(special))).all():
            raise Unsound(f"{op}: rounding decides what is finite")
        value, shadows = value[finite], shadows[:, finite]
    size = np.abs(value).max(initial=0) or 1  # Squares near float64's limits would leave its range.
    value, shadows = value / size, shadows / size
    # A half type's tolerance is only two or three of its steps, and the noise is a whole step already.
    share = 0.7 if tolerance in (TOLERANCES[F16], TOLERANCES[BF16]) else 0.25
    allowed = (share if with_margin else 1) * tolerance * np.linalg.norm(value)
    if not np.linalg.norm(shadows - value, axis=1).max() <= allowed:
        raise Unsound(f"{op}: ill-conditioned")


class Oracle:
    def __init__(self, shadows=FEW_SHADOWS, with_margin=True, precision="float32"):
        """Without a margin, a step is refused only if a shadow breaks the tolerance itself."""
        context.ensure_initialized()
        self.tensors, self.variables = {}, {}
        self.lowered_to = None if precision == "float32" else DTYPE_BY_NAME[precision]
        """The type in which the option `precision` computes float32 products."""
        self._count, self._with_margin, self._rng = shadows, with_margin, np.random.default_rng(0)

    def start(self, program):
        self.tensors = {name: Known(feed.value) for name, feed in program.feeds.items()}
        self.variables = {name: Known(value) for name, value in program.variables.items()}

    def run(self, step):
        """Evaluate a step, and return what is known of its outputs."""
        with np.errstate(all="ignore"):
            if step.op == "Const":
                return [Known(step.attrs["value"])]
            if step.inputs and not isinstance(step.inputs[0], list) and step.inputs[0] in self.variables:
                return self._access(step)
            inputs = mapped(self.tensors.get, step.inputs)
            if step.op == "NoOp":
                return inputs[:1]
            return self._branch_or_loop(step, *inputs) if step.bodies else self._compute(step, inputs)

    def run_body(self, body, arguments=()):
        self.tensors.update(zip(body.parameters, arguments, strict=True))
        for step in body.steps:
            self.tensors.update(zip(step.outputs, self.run(step)))
        return [self.tensors[name] for name in body.results]

    def _branch_or_loop(self, step, selector, *carried):
        choice = int(selector.value)
        if step.op == "If":
            return self.run_body(step.bodies[not choice])
        if step.op == "Case":
            return self.run_body(step.bodies[choice if 0 <= choice < len(step.bodies) else -1])
        for trip in range(choice):
            results = self.run_body(step.bodies[0], [Known(np.asarray(trip, np.int32)), *carried])
            if [x.value.shape for x in results] != [x.value.shape for x in carried]:
                raise Unsound("While: a shape changes")
            carried = results
        return list(carried)

    def _access(self, step):
        name, *others = step.inputs
        state, operands = self.variables[name], [self.tensors[other] for other in others]

        def pure(op, *inputs):
            return self._compute(type(step)(step.number, op), list(inputs))

        match step.op:
            case "ReadVariableOp":
                return [state]
            case "ResourceGather":
                return pure("Gather", state, *operands)
            case "AssignVariableOp":
                (self.variables[name],) = operands
            case "AssignAddVariableOp":
                (self.variables[name],) = pure("AddV2", state, *operands)
            case "AssignSubVariableOp":
                (self.variables[name],) = pure("Sub", state, *operands)
            case "ResourceApplyGradientDescent":
                (self.variables[name],) = pure("Sub", state, *pure("Mul", *operands))
            case "ResourceScatterAdd" | "ResourceScatterSub" | "ResourceScatterUpdate":
                rows = Known(operands[0].value[..., None])
                updates = pure("Neg", operands[1]) if step.op.endswith("Sub") else operands[1:]
                op = "TensorScatterUpdate" if step.op.endswith("Update") else "TensorScatterAdd"
                (self.variables[name],) = pure(op, state, rows, *updates)
        return []

    def _compute(self, step, inputs):
        op, values = step.op, mapped(lambda x: x.value, inputs)
        if reason := why_not_compared(op, values, step.attrs):
            raise Unsound(f"{op}: {reason}")
        results = _execute(op, values, step.attrs)
        tolerance = max((x.tolerance for x in flat(inputs)), default=0)
        rounding = rounding_of(op) if any(map(_is_inexact, results)) else Rounding.MOVES
        if op == "Sign" and results[0].dtype in COMPLEX:
            rounding = Rounding.FUNCTION
        is_product = rounding is Rounding.PRODUCT and not op.startswith("Mul")
        lowered = self.lowered_to if is_product and results[0].dtype == F32 else None
        for result in filter(_is_inexact, results):
            if reason := why_out_of_range(op, flat(values), result, lowered or result.dtype):
                raise Unsound(f"{op}: {reason}")
        if lowered:
            return [self._in_precision(step, inputs, results[0], max(tolerance, TOLERANCES[lowered]))]
        sums = rounding in (Rounding.SUM, Rounding.PRODUCT)
        if sums and not tolerance and _never_rounds(step, values, results[0], rounding):
            rounding = Rounding.EXACT
        rounds = rounding not in (Rounding.MOVES, Rounding.EXACT)
        try:
            copies = self._shadow_results(step, inputs, rounding, rounds)
        except Refused:
            raise Unsound(f"{op}: rounding decides whether it fails") from None
        return [
            self._judge(op, result, copies and [each[i] for each in copies], rounding, rounds, tolerance)
            for i, result in enumerate(results)
        ]

    def _in_precision(self, step, inputs, value, tolerance):
        """A float32 product whose operands and result are rounded to a half type."""
        half_a_step = float(ml_dtypes.finfo(self.lowered_to).eps) / 2 / float(np.finfo(F32).eps)

        def rounded(copies):
            return shaken(self._rng, np.stack(copies), F32, half_a_step)

        def prepared(x):
            copies = [x.shadow(i) for i in range(self._count)]
            return rounded(copies) if _is_inexact(x.value) else tuple(copies)

        operands = mapped(prepared, inputs)
        each_shadow = (mapped(lambda x, i=i: x[i], operands) for i in range(self._count))
        copies = list(rounded([_execute(step.op, each, step.attrs)[0] for each in each_shadow]))
        return self._judge(step.op, value, copies, Rounding.PRODUCT, False, tolerance)

    def _shadow_results(self, step, inputs, rounding, rounds):
        """Each shadow's outputs before the noise on them, or None if they are the step's own."""
        halves = rounds and any(getattr(x.value, "dtype", None) in list(HALVES) for x in flat(inputs))
        backward = rounds and rounding is not Rounding.FUNCTION
        if not (halves or backward or any(x.shadows is not None for x in flat(inputs))):
            return None

        def prepared(x):
            if not rounds or not _is_inexact(x.value):
                return x
            copies = np.stack([x.shadow(i) for i in range(self._count)])
            # TensorFlow rounds half types between the steps of a formula, and the bridge need not.
            dtype = F32 if x.value.dtype in HALVES else x.value.dtype
            return Known(x.value, shaken(self._rng, copies, dtype, 1) if backward else copies.astype(dtype))

        inputs, attrs = mapped(prepared, inputs), step.attrs
        if halves and step.op == "BatchMatMulV3":
            inputs = [Known(x.value, [x.shadow(i).astype(F32) for i in range(self._count)]) for x in inputs]
            attrs = attrs | {"Tout": F32}
        return [
            _execute(step.op, mapped(lambda x, i=i: x.shadow(i), inputs), attrs) for i in range(self._count)
        ]

    def _judge(self, op, value, copies, rounding, rounds, tolerance):
        if not isinstance(value, np.ndarray):
            return Known(value, copies, tolerance)
        if math.prod(filter(None, value.shape)) > MOST_ELEMENTS:
            raise Unsound(f"{op}: too large")
        if copies and any(copy.shape != value.shape for copy in copies):
            raise Unsound(f"{op}: rounding decides the shape")
        if value.dtype not in INEXACT or not value.size:
            if copies and any((copy != value).any() for copy in copies):
                raise Unsound(f"{op}: rounding decides the result")
            return Known(value)
        has_zero = rounding is not Rounding.MOVES and (value.dtype in COMPLEX or (value == 0).any())
        if not (copies or rounds or has_zero):
            return Known(value, None, tolerance)
        shadows = np.stack(copies or [value] * self._count)
        if rounds:
            shadows = shaken(self._rng, shadows, value.dtype, 3, op)
        if has_zero:
            shadows = with_either_zero(self._rng, shadows)
        if rounds or tolerance:
            tolerance = max(tolerance, TOLERANCES[value.dtype])
        _check_spread(op, value, shadows, tolerance, self._with_margin)
        return Known(value, shadows, tolerance)


def answers(program, shadows=FEW_SHADOWS, with_margin=True):
    """For each call, what is known of its results, or the Refused that ends the run. Raises Unsound."""
    oracle, calls = Oracle(shadows, with_margin, program.precision), []
    oracle.start(program)
    try:
        for _ in range(program.calls):
            calls.append(oracle.run_body(program.main))
    except Refused as refusal:
        calls.append(refusal)
    return calls
