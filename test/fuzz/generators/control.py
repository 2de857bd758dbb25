"""Conditions, loops, asserts, variables and TensorLists."""

import numpy as np

from test.fuzz.generators.registry import choose, draw_op, generates
from test.fuzz.oracle import Known
from test.fuzz.program import WRITES, Step
from tfbridge.ir.types import F32, F64, I32, I64, NUMBERS

DEEPEST = 2


def _selector(g, value):
    """An int32 scalar that is fed, is a constant, or follows from a shape."""
    if g.chance(0.5):
        return g.feed(np.asarray(value, I32), ())
    if g.chance(0.2):
        return g.constant(value, I32)
    size = g.emit("Size", g.operand())
    return g.emit("Sub", size, g.constant(size.value - value, I32))


def _fill(g, op):
    for _ in range(g.between(1, 3)):
        draw_op(g, choose(g))
    if not op.startswith("Stateless"):
        draw_op(g, "Assert" if g.exportable or g.chance(0.5) else g.pick(sorted(WRITES)))


def _add(g, op, inputs, bodies, **attrs):
    return g.add(Step(g.name(), op, [x.name for x in inputs], attrs, bodies=tuple(bodies)))


@generates("Case If StatelessCase StatelessIf", weight=0.5)
def branches(g, op):
    if g.depth >= DEEPEST:
        return
    kind, dtypes = op.removeprefix("Stateless"), [g.operand().dtype for _ in range(g.between(1, 2))]
    selector = _selector(g, g.between(-1, 3))
    if kind == "If":
        selector = g.emit("Greater", selector, g.constant(1, I32))

    def branch():
        _fill(g, op)
        return [g.operand(dtypes={dtype}) for dtype in dtypes]

    _add(g, kind, [selector], [g.body(branch) for _ in range(2 if kind == "If" else g.between(2, 3))])


def _loop(g, trips, carried, iterate):
    counter = g.bind(Known(np.asarray(0, I32)))
    parameters = [g.bind(g.oracle.tensors[x.name]) for x in carried]
    body = g.body(lambda: iterate(counter, *parameters), [counter, *parameters])
    return _add(g, "While", [_selector(g, trips), *carried], [body], forgets_shapes=g.chance(0.2))


def _next_state(g, state):
    fitting = [x for x in g.pool if (x.dtype, x.shape) == (state.dtype, state.shape) and x.name > state.name]
    if fitting and g.chance(0.7):
        return fitting[-1]
    return g.emit(g.pick(["AddV2", "Sub", "Mul"]), state, g.like(state.dtype, state.shape))


@generates("StatelessWhile While", weight=0.7)
def loop(g, op):
    def iterate(counter, *states):
        _fill(g, op)
        return [_next_state(g, state) for state in states]

    if g.depth < DEEPEST:
        _loop(
            g,
            g.pick([0, 1, 2, 3, 3, 5]),
            [g.operand(dtypes=NUMBERS) for _ in range(g.between(1, 2))],
            iterate,
        )


@generates("recurrence", weight=0.7)
def recurrence(g, op):
    """A loop that reads one list and writes another, as a recurrent layer does."""
    x = g.operand(least_rank=1, dtypes={F32, F64, I32})
    if g.depth or not 0 < x.shape[0] < 6:
        return
    row, element = g.constant(x.shape[1:], I32), {"element_dtype": x.dtype}
    source = g.emit("TensorListFromTensor", x, row)
    target = g.emit("TensorListReserve", row, g.constant(x.shape[0], I32), **element)

    def iterate(counter, state, target):
        state = g.emit("AddV2", state, g.emit("TensorListGetItem", source, counter, row, **element))
        draw_op(g, choose(g))
        state = _next_state(g, state)
        return [state, g.emit("TensorListSetItem", target, counter, state)]

    _, target = _loop(g, x.shape[0], [g.like(x.dtype, x.shape[1:]), target], iterate)
    g.emit("TensorListStack", target, row, **element)


@generates(
    """EmptyTensorList TensorListElementShape TensorListFromTensor TensorListGather TensorListGetItem
    TensorListLength TensorListPopBack TensorListPushBack TensorListReserve TensorListSetItem
    TensorListStack""",
    weight=0.4,
)
def tensor_list(g, op):
    """A list is made, changed and read, by `op` where it can do one of those."""

    def either(*ops):
        return op if op in ops else g.pick(ops)

    x = g.operand(least_rank=1)
    length, element = x.shape[0], {"element_dtype": x.dtype}
    row = g.constant(x.shape[1:], I32)
    declared = g.pick([row, row, g.constant(-1, I32)])
    match either("TensorListFromTensor", "TensorListFromTensor", "TensorListReserve", "EmptyTensorList"):
        case "TensorListFromTensor":
            handle = g.emit("TensorListFromTensor", x, declared)
        case "TensorListReserve":
            handle = g.emit("TensorListReserve", declared, g.ints(length, I32), **element)
        case _:
            handle, length = g.emit("EmptyTensorList", declared, g.ints(g.pick([-1, 3]), I32), **element), 0
    for _ in range(g.between(1, 2)):
        change = either("TensorListPushBack", "TensorListSetItem", "TensorListPopBack")
        if change == "TensorListPushBack" or not length:
            handle, length = g.emit("TensorListPushBack", handle, g.like(x.dtype, x.shape[1:])), length + 1
        elif change == "TensorListSetItem":
            grows = g.chance(0.3)
            index = g.between(0, length - 1 + 2 * grows)
            item = g.like(x.dtype, x.shape[1:])
            handle = g.emit(change, handle, g.ints(index, I32), item, resize_if_index_out_of_bounds=grows)
            length = max(length, index + 1)
        else:
            (handle, _), length = g.emit(change, handle, row, **element), length - 1
    reads = "TensorListStack", "TensorListGather", "TensorListGetItem", "TensorListLength"
    match read := op if op == "TensorListElementShape" else either(*reads):
        case "TensorListElementShape":
            g.emit(read, handle, shape_type=I32)
        case "TensorListStack":
            g.emit(read, handle, row, num_elements=g.pick([-1, length]), **element)
        case "TensorListLength":
            g.emit(read, handle)
        case _:
            places = g.arrays.integers(0, max(length, 1), [g.between(0, 3)] if "Gather" in read else ())
            g.emit(read, handle, g.ints(places, I32), row, **element)


@generates(
    "TensorListConcatV2 TensorListResize TensorListScatterIntoExistingList TensorListSplit", weight=0.2
)
def tensor_list_of_pieces(g, op):
    """A tensor is cut into pieces, which are changed and joined again."""
    x = g.operand(least_rank=1)
    cuts = sorted(g.between(0, x.shape[0]) for _ in range(g.between(0, 2)))
    lengths = np.diff([0, *cuts, x.shape[0]])
    shape = g.constant([-1, *x.shape[1:]], I32)
    handle = g.emit("TensorListSplit", x, shape, g.ints(lengths, I64))
    if op == "TensorListResize":
        handle = g.emit(op, handle, g.ints(g.between(0, 4), I32))
    elif op == "TensorListScatterIntoExistingList":
        # Not beyond the end: TensorFlow fills a gap with float32 whatever the list holds.
        places = g.arrays.integers(0, len(lengths) + 1, [g.between(0, 2)])
        handle = g.emit(op, handle, g.like(x.dtype, (len(places), 2, *x.shape[1:])), g.ints(places, I32))
    g.emit("TensorListConcatV2", handle, shape, g.constant([1, 2, 0, 1], I64), element_dtype=x.dtype)


@generates("TensorListScatterV2", weight=0.1)
def scattered_list(g, op):
    x = g.operand(least_rank=1)
    row, length = g.constant(x.shape[1:], I32), x.shape[0] + g.between(0, 2)
    places = g.ints(g.arrays.permutation(length)[: x.shape[0]], I32)
    handle = g.emit(op, x, places, row, g.constant(g.pick([-1, length]), I32))
    g.emit("TensorListStack", handle, row, element_dtype=x.dtype)


@generates("accumulation", weight=0.4)
def accumulation(g, op):
    """One loop pushes its states and another pops them, as a gradient does."""
    x = g.operand(dtypes={F32, F64, I32})
    if g.depth:
        return
    row, element, trips = g.constant(x.shape, I32), {"element_dtype": x.dtype}, g.between(0, 4)

    def push(counter, state, stack):
        draw_op(g, choose(g))
        return [_next_state(g, state), g.emit("TensorListPushBack", stack, state)]

    def pop(counter, total, stack):
        stack, state = g.emit("TensorListPopBack", stack, row, **element)
        return [g.emit("Sub", state, total), stack]

    last, stack = _loop(g, trips, [x, g.emit("EmptyTensorList", row, g.constant(-1, I32), **element)], push)
    _, stack = _loop(g, g.between(0, trips), [last, stack], pop)
    g.emit("TensorListStack", stack, row, **element)


@generates("OptionalFromValue OptionalGetValue OptionalHasValue OptionalNone", weight=0.1)
def optional(g, op):
    x = g.operand()
    held = g.emit("OptionalNone") if op == "OptionalNone" else g.emit("OptionalFromValue", [x])
    if op in ("OptionalNone", "OptionalHasValue"):
        g.emit("OptionalHasValue", held)
    else:
        g.emit("OptionalGetValue", held, output_types=[x.dtype], output_shapes=[None])


@generates("Assert")
def assertion(g, op):
    x = g.operand(dtypes={F32, I32})
    holds = g.emit("Less", g.emit("Size", x) if g.chance(0.3) else g.like(I32, ()), g.constant(5000, I32))
    g.emit(op, holds, [x], summarize=g.pick([3, -1]))


@generates("NoOp")
def control_edges(g, op):
    """Passes its first input on, once a NoOp has seen both."""
    g.emit(op, g.operand(), g.operand())


@generates(" ".join(["ResourceGather", *sorted(WRITES)]), 1.5, exportable=False)
def use_variable(g, op):
    existing = [name for name in g.oracle.variables if g.variables[name].dtype in (F32, F64, I32)]
    if existing and g.chance(0.7):
        variable = g.existing_variable(g.pick(existing))
    else:
        x = g.operand(dtypes={F32, F64, I32})
        variable = g.variable(g.array(x.dtype, x.shape))
    dtype, shape = variable.dtype, variable.shape
    if op.startswith("Assign"):
        fitting = [x for x in g.pool if (x.dtype, x.shape) == (dtype, shape)]
        g.emit(op, variable, fitting[-1] if fitting else g.fresh(dtype, shape))
    elif op == "ResourceApplyGradientDescent":
        if dtype != I32:
            g.emit(op, variable, g.like(dtype, ()), g.like(dtype, shape))
    elif shape and variable.size:
        # Which of two updates of one row wins is not defined.
        rows = g.indices([1 if op == "ResourceScatterUpdate" else g.between(1, 3)], shape[0])
        if op == "ResourceGather":
            g.emit(op, variable, rows, dtype=dtype)
        else:
            g.emit(op, variable, rows, g.like(dtype, rows.shape + shape[1:]))
    g.emit("Neg", g.emit("ReadVariableOp", variable, dtype=dtype))
