"""Changes some rows of a table with work that does not grow with the table. A negative row is left out."""

from tfbridge.ir.builder import Builder
from tfbridge.ir.elementwise import Fn
from tfbridge.ir.graph import Value
from tfbridge.ir.placement import Gather, Scatter
from tfbridge.ir.reductions import ArgSort, Combine, Scan
from tfbridge.ir.types import F32, HALVES, I32


class Rows:
    """A vector of row numbers, sorted so that the mentions of one row are neighbours, in their own order."""

    def __init__(self, b: Builder, rows: Value) -> None:
        self._b, count = b, rows.size
        self._order = b.emit(ArgSort(count), rows) if count > 1 else b.full([1], 0, I32)
        self._rows = self._take(rows, self._order)
        following = b.pad(b.slice_axis(self._rows, 0, range(1, count)), [0], [1], -1)
        self._is_last = b.apply(Fn.NE, self._rows, following)

    def old(self, table: Value) -> Value:
        return self._take(table, self._rows)

    def sorted(self, updates: Value) -> Value:
        return self._take(updates, self._order)

    def totals(self, updates: Value) -> Value:
        """For each sorted mention, the sum of all updates of its row. Halves give float32."""
        b, ends = self._b, self._b.cast(self._is_last, I32)
        groups = b.sub(b.emit(Scan(Combine.SUM, 0), ends), ends)
        terms = b.cast(self.sorted(updates), F32 if updates.dtype in HALVES else updates.dtype)
        zeros = b.full(terms.shape, 0, terms.dtype)
        return self._take(b.emit(Scatter(Combine.SUM, 0), zeros, self._spread(groups, terms), terms), groups)

    def written(self, table: Value, values: Value) -> Value:
        """The table, with each row's last value among these sorted ones."""
        rows = self._b.select(self._is_last, self._rows, -1)
        return self._b.emit(Scatter(None, 0), table, self._spread(rows, table), values)

    def _spread(self, rows: Value, like: Value) -> Value:
        column = self._b.reshape(rows, [rows.size] + [1] * (like.rank - 1))
        return self._b.broadcast(column, (rows.size, *like.shape[1:]))

    def _take(self, x: Value, rows: Value) -> Value:
        return self._b.emit(Gather(0), x, self._spread(rows, x))
