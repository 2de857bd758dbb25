"""Turns a condition in a training step into a choice between values, as loss scaling and schedules need.

Both branches are computed. What a branch would add to a variable is added if it is taken, and else zero.
What it would assign is assigned if it is taken, and else the old value.
"""

from dataclasses import dataclass, replace

from tfbridge.bridge.graph import kinds
from tfbridge.bridge.graph.graph import BOOL, RESOURCE, VARIANT, ProtoGraph, ProtoNode, alias
from tfbridge.bridge.graph.library import result_types
from tfbridge.bridge.graph.nodes import PartialShape
from tfbridge.bridge.graph.shapes import InferShape, declared_shape, shape_attrs
from tfbridge.bridge.graph.terms import Speller, Term
from tfbridge.bridge.normalize.calls import splice
from tfbridge.bridge.normalize.writes.forwarding import ASSIGN, InPlace, forward_writes
from tfbridge.bridge.normalize.writes.handles import (
    handles_of,
    may_lack_value,
    possible_aliases,
    shape_of,
    variable_of,
)
from tfbridge.bridge.normalize.writes.precedence import (
    ADDITIONS,
    dtype_of,
    has_writes,
    is_access,
    is_fence,
    is_write,
)
from tfbridge.bridge.normalize.writes.speculation import Unproven, constant_of, disarm, trial
from tfbridge.bridge.normalize.writes.values import take_values
from tfbridge.ir import BatchMatMulTranspose, Convolving, Graph
from tfbridge.translate import Ref


@dataclass(frozen=True)
class _Variable:
    """One that the branches use. It goes by the position of its handle among their arguments."""

    enum: int
    shape: PartialShape


@dataclass(frozen=True)
class _Branch:
    body: ProtoGraph
    """Pure. It takes values for handles, and returns the operand of each write after its own results."""
    writes: list[tuple[int, ProtoNode]]
    """Each with the position of its handle."""


@dataclass(frozen=True)
class Chooser:
    in_place: InPlace
    infer: InferShape | None
    is_thrifty: bool
    """Whether a branch with products is too dear to compute in vain."""
    left: dict[str, str]

    def flatten(self, graph: ProtoGraph, is_body: bool) -> None:
        """Replace each If that writes variables, or chooses among a few numbers."""
        nodes = graph.ordered() if graph.having(kinds.IFS) else []
        for name in [node.name for node in nodes if node.op in kinds.IFS and node.bodies]:
            node = graph.nodes[name]
            writes = any(map(has_writes, node.bodies))
            try:
                variables = self._variables(graph, node, is_body)
                branches = [self._purified(graph, node, body, variables) for body in node.bodies]
                shapes = self._prove(graph, node, branches, variables)
            except Unproven as reason:
                if writes:
                    self.left.setdefault(node.stands_for[-1].name, str(reason))
                continue
            whole = node.stands_for[-1]._replace(adds_work=writes)
            node = replace(node, stands_for=(*node.stands_for[:-1], whole))
            _replace_by_choice(graph, node, branches, variables, shapes)

    def _shape(self, graph: ProtoGraph, ref: Ref) -> PartialShape:
        shape = declared_shape(graph, ref)
        if (shape is None or None in shape) and self.infer:
            inferred = self.infer(graph.origin(ref, kinds.FORWARDS))
            shape = shape if inferred is None else inferred
        if shape and None in shape[1:] and (row := _row_shape(graph, ref)) and len(row) == len(shape) - 1:
            return (shape[0], *row)
        return shape

    def _operand_shape(self, graph: ProtoGraph, node: ProtoNode, position: int) -> PartialShape:
        """Grappler infers nothing inside a call that it has left whole, but the branches were traced."""
        shape = self._shape(graph, node.inputs[1 + position])
        traced = (declared_shape(body, Ref(body.arguments[position])) for body in node.bodies)
        return next((each for each in (shape, *traced) if each is not None), None)

    def _variables(self, graph: ProtoGraph, node: ProtoNode, is_body: bool) -> dict[int, _Variable]:
        sources = [variable_of(graph, ref) for ref in node.inputs[1:]]
        # A body's handles are its caller's, which answers for them.
        if not is_body and possible_aliases(graph, {variable_of(graph, ref) for ref in handles_of(node)}):
            raise Unproven("two of its handles may be the same variable")
        uses: dict[int, list[tuple[ProtoGraph, ProtoNode]]] = {}
        for body in node.bodies:
            for inner in body.nodes.values():
                if is_fence(inner):
                    raise Unproven(f"it holds {inner.op} '{inner.name}'")
                for handle in handles_of(inner) if is_access(inner) else ():
                    if (argument := body.origin(handle).node) not in body.arguments:
                        raise Unproven(f"it makes the handle '{argument}'")
                    first = sources.index(sources[body.arguments.index(argument)])
                    uses.setdefault(first, []).append((body, inner))
        variables = {}
        for position, accesses in uses.items():
            if may_lack_value(graph, sources[position], [access for _, access in accesses]):
                raise Unproven("one of its variables may have no value yet")
            shapes = [shape_of(graph, sources[position]), *(_implied_shape(*each) for each in accesses)]
            shape = next((each for each in shapes if each is not None and None not in each), None)
            enum = max(dtype_of(access) for _, access in accesses)
            variables[position] = _Variable(enum, shape)
        return variables

    def _purified(
        self, graph: ProtoGraph, node: ProtoNode, body: ProtoGraph, variables: dict[int, _Variable]
    ) -> _Branch:
        body = body.copy()
        if RESOURCE in result_types(body):
            raise Unproven("it returns a handle")
        sources = [variable_of(graph, ref) for ref in node.inputs[1:]]
        handles = [name for name in body.arguments if body.nodes[name].output_types() == [RESOURCE]]
        body.redirect(
            {
                Ref(name): Ref(first)
                for name, source in zip(body.arguments, sources)
                if name in handles and (first := body.arguments[sources.index(source)]) != name
            }
        )
        for position, variable in variables.items():
            handle = body.nodes[body.arguments[position]]
            body.add(replace(handle, attr={**handle.attr, **shape_attrs(variable.shape, "_handle_shapes")}))
        if left := forward_writes(body, (), self.in_place, is_branch=True):
            raise Unproven(next(iter(left.values())))
        for write in filter(is_write, body.nodes.values()):
            if write.op not in (ASSIGN, *ADDITIONS):
                raise Unproven(f"{write.op} '{write.name}' must stay as safe for threads as it is")
        known = {body.arguments[position]: variable.enum for position, variable in variables.items()}
        writes = take_values(body, dict.fromkeys(handles, BOOL) | known)
        body.results += [Ref(write.name) for _, write in writes]
        body.prune()
        return _Branch(body, [(body.arguments.index(argument), write) for argument, write in writes])

    def _prove(
        self, graph: ProtoGraph, node: ProtoNode, branches: list[_Branch], variables: dict[int, _Variable]
    ) -> list[PartialShape]:
        """The shapes of the condition's results, if computing both branches gives those of the taken one."""
        condition, *values = node.inputs
        if node.attr["Tcond"].type != BOOL or self._shape(graph, condition) not in ((), None):
            raise Unproven("its predicate is not a scalar of type bool")
        if VARIANT in [*node.input_types(), *node.output_types()]:
            raise Unproven("it takes or gives a TensorList or an optional")
        held = {position: variable.shape for position, variable in variables.items()}
        shapes: list[PartialShape] = [
            held.get(i, ()) if enum == RESOURCE else self._operand_shape(graph, node, i)
            for i, enum in enumerate(node.input_types()[1:])
        ]
        # The rows of a sparse gradient are as many as its indices, whatever their number.
        is_sparse = any(each.body.having(("UnsortedSegmentSum", "TensorScatterAdd")) for each in branches)
        if any(shape is None or None in shape[is_sparse:] for shape in shapes):
            raise Unproven("the shapes inside it are not known before the run")
        trials = [trial(each.body, shapes, lambda i: constant_of(graph, values[i])) for each in branches]
        count = len(node.output_types())
        first, second = ([x.shape for x in each.outputs[:count]] for each in trials)
        if first != second:
            raise Unproven("its branches give results of different shapes")
        for branch, each in zip(branches, trials):
            for (position, write), operand in zip(branch.writes, each.outputs[count:]):
                if operand.shape != variables[position].shape:
                    raise Unproven(f"'{write.name}' writes another shape than its variable has")
        if not any(branch.writes for branch in branches):
            if any(x.size > kinds.MAX_INLINE_ELEMENTS for each in trials for x in each.nodes):
                raise Unproven("it splits no update")
        elif self.is_thrifty and any(map(_has_products, trials)):
            raise Unproven("a branch with products is not computed in vain")
        return list(first)


def _row_shape(graph: ProtoGraph, ref: Ref) -> PartialShape:
    """That of a sparse gradient's values, which Grappler loses where their number is unknown."""
    reshape = graph.nodes[graph.origin(ref, kinds.FORWARDS).node]
    sizes = graph.nodes[graph.origin(reshape.inputs[1]).node] if reshape.op == "Reshape" else reshape
    if sizes is reshape or sizes.op != "ConcatV2" or (row := constant_of(graph, sizes.inputs[-2])) is None:
        return None
    return tuple(map(int, row)) if (row >= 0).all() else None


def _implied_shape(body: ProtoGraph, access: ProtoNode) -> PartialShape:
    if access.op == "ReadVariableOp":
        return declared_shape(body, Ref(access.name))
    is_checked = access.op in ADDITIONS or (access.op == ASSIGN and access.get("validate_shape").b)
    return declared_shape(body, access.inputs[1]) if is_checked else None


def _has_products(graph: Graph) -> bool:
    return any(isinstance(node.op, BatchMatMulTranspose | Convolving) for node in graph.nodes)


def _replace_by_choice(
    graph: ProtoGraph,
    node: ProtoNode,
    branches: list[_Branch],
    variables: dict[int, _Variable],
    shapes: list[PartialShape],
) -> None:
    handles, types = node.inputs[1:], node.output_types()
    # A control edge from a Switch would not say which way it must have gone.
    direct = Speller(graph, node)
    arrived = [direct.apply("Identity", Term(direct, *each)) for each in zip(node.inputs, node.input_types())]
    start = Speller(
        graph, node, [*node.controls, *(each.ref.node for each in arrived if each.enum != RESOURCE)]
    )
    is_true = start.shaped(Term(start, node.inputs[0], BOOL), ())
    s = Speller(graph, node, [is_true.ref.node])
    taken = [is_true, s.add("LogicalNot", BOOL, is_true)]

    def value(position: int, enum: int) -> Term:
        handle = Term(s, handles[position], enum)
        if enum != RESOURCE:
            return handle
        if not (variable := variables.get(position)):
            return s.constant(False, BOOL)
        return s.read(handle.ref, variable.enum, **shape_attrs(variable.shape))

    old = [value(*each) for each in enumerate(node.input_types()[1:])]
    call = replace(node, controls=(is_true.ref.node,))
    results, effects = [], []
    assigned: dict[int, tuple[ProtoNode, Term]] = {}
    added = []
    for branch, is_taken in zip(branches, taken):
        body = branch.body.copy()
        body.nodes = {name: replace(inner, device="") for name, inner in body.nodes.items()}
        nodes, refs, targets = splice(graph, call, body, [each.ref for each in old], may_be_dead=False)
        for inner in nodes:
            disarm(graph, inner, is_taken.ref)
        results.append([Term(s, *each) for each in zip(refs, types)])
        effects += targets
        for (position, write), ref in zip(branch.writes, refs[len(types) :]):
            operand = Term(s, ref, variables[position].enum)
            if write.op == ASSIGN:
                otherwise = assigned[position][1] if position in assigned else old[position]
                assigned[position] = write, s.select(is_taken, operand, otherwise)
            else:
                added.append((position, (write, s.select(is_taken, operand, operand.like(0)))))
    last = {position: old[position].ref.node for position in variables}
    for position, (write, operand) in [*assigned.items(), *added]:
        name = graph.fresh(f"{node.name}/{write.op}")
        attr = {key: each for key, each in write.attr.items() if not key.startswith("_")}
        whole = node.derive(name, write.op, handles[position], operand.ref, controls=[last[position]], **attr)
        last[position] = graph.add(replace(whole, device=write.device or node.device)).node
    done = graph.add(alias(node, graph.fresh(f"{node.name}/done"), [], [], [*effects, *last.values()])).node
    after = Speller(graph, node, [done])
    chosen = [s.select(is_true, *pair) for pair in zip(*results)]
    outputs = [after.apply("Identity", x, **shape_attrs(shape)).ref for x, shape in zip(chosen, shapes)]
    graph.redirect(graph.supplant(node, outputs, types, done))
