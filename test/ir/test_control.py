"""Loops, branches, and blocks at a position."""

import numpy as np
import pytest

from tfbridge.ir import (
    Builder,
    Case,
    DynamicUpdate,
    Fn,
    InvalidIR,
    TensorType,
    While,
    evaluate,
    format_graph,
    verify,
)
from tfbridge.ir.types import F32, I32

COUNT, TABLE = TensorType(I32, ()), TensorType(F32, (6, 2))


def filling(row_of, keeps_old=False):
    """A loop that sets row i of a table for each i below a limit. It may also carry the table before that."""
    inner = Builder()
    ports = i, table, _, limit = [inner.parameter("p", type) for type in (COUNT, TABLE, TABLE, COUNT)]
    written = inner.dynamic_update(table, row_of(inner, table, i), {0: i})
    following = inner.add(i, 1)
    carried = [following, written, ports[2]]
    if keeps_old:
        carried[2] = inner.transpose(inner.transpose(table, [1, 0]), [1, 0])
    body = inner.finish_body(ports, carried, inner.apply(Fn.LT, following, limit))
    b = Builder()
    table, limit, zero = b.parameter("table", TABLE), b.parameter("limit", COUNT), b.constant(0, I32)
    results = b.control(While(body), b.apply(Fn.LT, zero, limit), [zero, table, table, limit])
    graph = b.finish([table, limit], results)
    verify(graph)
    return graph


def twice_the_row_above(b, table, i):
    return b.mul(b.dynamic_slice(table, {0: b.sub(i, 1)}, (1, 2)), 2)


@pytest.mark.parametrize("turns", [0, 1, 4])
def test_a_loop_carries_its_values_and_leaves_its_operands_alone(turns):
    ones = np.ones((6, 2), F32)
    count, table, _ = evaluate(filling(twice_the_row_above), [ones, np.int32(turns)])
    assert count == turns
    assert table[:, 0].tolist() == [2 ** (i + 1) if i < turns else 1 for i in range(6)]
    assert (ones == 1).all()


def test_a_table_is_copied_once_however_many_rows_are_written(monkeypatch):
    written, overwrite = [], DynamicUpdate.overwrite
    monkeypatch.setattr(
        DynamicUpdate, "overwrite", lambda op, x, *r: written.append(x) or overwrite(op, x, *r)
    )
    evaluate(filling(twice_the_row_above), [np.ones((6, 2), F32), np.int32(6)])
    assert len(written) == 6 and all(table is written[0] for table in written)


def test_a_table_of_which_a_view_lives_on_is_not_overwritten():
    graph = filling(twice_the_row_above, keeps_old=True)
    _, table, before = evaluate(graph, [np.ones((6, 2), F32), np.int32(3)])
    assert table[:4, 0].tolist() == [2, 4, 8, 1] and before[:4, 0].tolist() == [2, 4, 1, 1]


@pytest.mark.parametrize(("index", "factor"), [(0, 2), (1, 3), (2, 3), (-1, 3)])
def test_an_index_out_of_range_takes_the_last_branch(index, factor):
    def scaling(by):
        inner = Builder()
        x = inner.parameter("x", COUNT)
        return inner.finish([x], [inner.mul(x, by)])

    b = Builder()
    ports = [b.parameter("index", COUNT), b.parameter("x", COUNT)]
    graph = b.finish(ports, b.control(Case((scaling(2), scaling(3))), ports[0], ports[1:]))
    verify(graph)
    assert evaluate(graph, [np.int32(index), np.int32(5)]) == [5 * factor]
    assert format_graph(graph).count("    given %0") == 2


def test_a_carried_value_keeps_its_type():
    inner = Builder()
    x = inner.parameter("x", TABLE)
    body = inner.finish_body([x], [inner.transpose(x, [1, 0])], inner.constant(True))
    b = Builder()
    with pytest.raises(InvalidIR, match="keep their types"):
        b.emit(While(body), b.constant(True), b.parameter("x", TABLE))
