"""All that a cluster needs to run one request, as plain data."""

from dataclasses import dataclass

from tfbridge.backends.base import Plan, Settings
from tfbridge.ir import Premise, Shape, all_nodes
from tfbridge.runtime.preparation import Prepared
from tfbridge.runtime.ranges.work import work_of
from tfbridge.runtime.weight_work import Derived
from tfbridge.translate import Sizes


@dataclass(frozen=True)
class SignaturePlan:
    main: Plan
    derived: Derived
    sizes: Sizes
    has_checks: bool
    has_premise: bool
    updates_state: bool
    microseconds: float
    input_bytes: list[int]
    result_shapes: dict[int, Shape]
    """By the output's position."""
    output_bytes: int
    """At the bounds, if there are any."""
    stopgap: Plan | None = None
    """If `main` loads slowly, the first choice that serves meanwhile."""

    @classmethod
    def of(cls, prepared: Prepared, main: Plan, derived: Derived, settings: Settings) -> "SignaturePlan":
        sizes, updates = prepared.sizes, prepared.main.updates
        inputs, outputs = prepared.main.inputs, prepared.optimized.outputs
        inputs = inputs[: len(inputs) - bool(sizes.arguments)]
        outputs = outputs[: len(outputs) - bool(sizes.counted)]
        results, state = {at: x for at, x in enumerate(outputs) if at not in updates}, set(updates.values())
        return cls(
            main=main,
            derived=derived,
            sizes=sizes,
            has_checks=bool(prepared.checks),
            has_premise=any(isinstance(node.op, Premise) for node in all_nodes(prepared.optimized)),
            updates_state=bool(updates),
            microseconds=work_of(prepared.main, settings.tf32),
            input_bytes=[x.type.nbytes for at, x in enumerate(inputs) if at not in state],
            result_shapes={at: x.shape for at, x in results.items()},
            output_bytes=sum(x.type.nbytes for x in results.values()),
        )
