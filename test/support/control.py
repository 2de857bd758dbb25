"""Spells loops and branches in the IR, and draws random nests of them."""

import random

from tfbridge.ir import Builder, Case, Combine, Fn, TensorType, While, verify
from tfbridge.ir.types import F32, I32

TABLE, COUNT = TensorType(F32, (4, 3)), TensorType(I32, ())


def _ports(b, operands):
    return [b.parameter(f"q{at}", x.type) for at, x in enumerate(operands)]


def loop(b, body, carried, invariants=(), weights=(), starts=None, turns=None):
    """`body(builder, *carried, *invariants, *weights)` gives the next values and whether to go on."""
    inner, operands = Builder(), [*carried, *invariants, *weights]
    ports, count = _ports(inner, operands), len(carried) + len(invariants)
    *following, goes_on = body(inner, *ports)
    op = While(inner.finish_body(ports[:count], following, goes_on, ports[count:]), turns)
    return b.control(op, starts or b.constant(True), operands)


def branch(b, index, functions, operands):
    graphs = []
    for function in functions:
        ports = _ports(inner := Builder(), operands)
        graphs.append(inner.finish(ports, function(inner, *ports)))
    return b.control(Case(tuple(graphs)), index, operands)


def random_nest(seed):
    """A graph of two tables, a count and a table that is a weight. Values are shared and swapped freely."""
    rng, b = random.Random(seed), Builder()
    ports = [b.parameter(f"p{at}", type) for at, type in enumerate([TABLE, TABLE, COUNT, TABLE])]
    tables = _steps(rng, b, [*ports[:2], ports[3], b.full(TABLE.shape, 0.5, F32)], ports[2], depth=2)
    graph = b.finish(ports[:3], [tables[-1], *rng.sample(tables, 2)], ports[3:])
    verify(graph)
    return graph


def _steps(rng, b, tables, count, depth):
    tables = list(tables)

    def pick():
        return tables[-1] if rng.random() < 0.4 else rng.choice(tables)

    for _ in range(rng.randint(1, 3)):
        kind = rng.choice(["sum", "patch", "patch", "flip", *["loop", "loop", "branch"] * depth])
        if kind == "sum":
            tables.append(b.mul(b.sub(pick(), b.add(pick(), 1)), 0.5))
        elif kind == "flip":
            tables.append(b.slice_axis(pick(), 0, range(3, -1, -1)))
        elif kind == "patch":
            row = b.dynamic_slice(pick(), {0: b.sub(count, rng.randint(0, 1))}, (1, 3))
            tables.append(b.dynamic_update(pick(), b.add(row, 1) if rng.random() < 0.7 else row, {0: count}))
        elif kind == "loop":
            tables += _random_loop(rng, b, [pick() for _ in range(3)], count, depth - 1)
        else:
            functions = [
                lambda b, count, *own: _next_tables(rng, b, own, count, depth - 1)
                for _ in range(rng.randint(2, 3))
            ]
            tables += branch(b, count, functions, [count, pick(), pick()])
    return tables


def _next_tables(rng, b, tables, count, depth):
    found = _steps(rng, b, tables, count, depth)
    return [found[-1], rng.choice([tables[1], *found])]


def _random_loop(rng, b, tables, count, depth):
    watched = rng.random() < 0.4

    def body(b, i, first, second, third, limit):
        following = b.add(i, 1)
        goes_on = b.apply(Fn.LT, following, limit)
        if watched:
            largest = b.reduce(Combine.MAX, first, [0, 1], keep_dims=False)
            goes_on = b.apply(Fn.AND, goes_on, b.apply(Fn.LT, largest, 1e9))
        return following, *_next_tables(rng, b, [first, second, third], i, depth), goes_on

    zero, limit = b.constant(0, I32), rng.choice([count, b.constant(rng.randint(1, 3), I32)])
    starts = b.apply(Fn.LT, zero, limit)
    i, *results = loop(b, body, [zero, *tables[:2]], [tables[2], limit], starts=starts)
    return [*results, b.add(results[0], b.cast(i, F32))][: rng.randint(1, 3)]
