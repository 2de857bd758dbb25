"""Zeros and sums of lists and optional values, as their gradients need them."""

from dataclasses import replace
from typing import Any

from tfbridge.errors import UnsupportedError
from tfbridge.ir import DynamicSlice, DynamicUpdate, Fn, Value
from tfbridge.translate.control import forms
from tfbridge.translate.control.forms import Fixed, Form, Packed, Record, Rows, Unlike, Varying
from tfbridge.translate.control.lists import ItemList, TensorList, merged
from tfbridge.translate.control.optionals import OptionalValue
from tfbridge.translate.driver import Translation
from tfbridge.translate.mismatch import Mismatch


def zeros_like(b: Translation, thing: Any) -> Any:
    if thing is None or isinstance(thing, Value):
        return thing and b.full(thing.shape, 0, thing.dtype)
    if isinstance(thing, ItemList):
        return thing.holding([zeros_like(b, item) for item in thing.items])
    packed = forms.pack(b, thing)
    form = _with_varying_data(packed.form)
    leaves = zip(forms.conform(b, packed, form), _are_data(form))
    return forms.unpack(b, Packed(form, [zeros_like(b, x) if is_data else x for x, is_data in leaves]))


def plus(b: Translation, x: Any, y: Any) -> Any:
    """An element that was never set, or an optional value that is absent, adds nothing."""
    if x is None or y is None:
        return y if x is None else x
    if isinstance(x, Value):
        merged(x.shape, y.shape)
        return b.add(x, y)
    if isinstance(x, OptionalValue):
        return _added(b, x, y)
    assert isinstance(x, TensorList) and isinstance(y, TensorList)
    declared = x.declared._replace(shape=merged(x.declared.shape, y.declared.shape))
    if isinstance(x, ItemList) and isinstance(y, ItemList):
        if len(x.items) != len(y.items):
            raise Mismatch(f"the lengths of the lists differ: {len(x.items)} vs {len(y.items)}")
        return ItemList(declared, tuple(plus(b, *pair) for pair in zip(x.items, y.items)))
    x, y = x.stacked(b), y.stacked(b)
    b.require(b.apply(Fn.EQ, x.length, y.length), "the lengths of the lists differ, and one is ", y.length)
    return _added(b, replace(x, declared=declared), replace(y, declared=declared, length=x.length))


def _added(b: Translation, x: Any, y: Any) -> Any:
    first, second = forms.pack(b, x), forms.pack(b, y)
    try:
        form = _with_varying_data(forms.join(b, first.form, second.form))
    except Unlike as reason:
        things = "optional values" if isinstance(x, OptionalValue) else "lists"
        raise UnsupportedError(f"'{b.origins[-1]}' cannot hold a sum of {things}: {reason}.") from None
    pairs = zip(forms.conform(b, first, form), forms.conform(b, second, form), _are_data(form))
    sums = [_sum(b, x, y) if is_data else _larger(b, x, y) for x, y, is_data in pairs]
    return forms.unpack(b, Packed(form, sums))


def _sum(b: Translation, x: Value, y: Value) -> Value:
    """The gradient of reading one element is a list with one element set. Adding it costs one row."""
    for whole, sparse in ((x, y), (y, x)):
        if forms.is_zeros(sparse):
            return whole
    for whole, sparse in ((x, y), (y, x)):
        if isinstance(sparse.op, DynamicUpdate) and forms.is_zeros(sparse.inputs[0]):
            _, row, *starts = sparse.inputs
            old = b.emit(DynamicSlice(sparse.op.axes, row.shape, sparse.op.inside), whole, *starts)
            return b.emit(sparse.op, whole, b.add(old, row), *starts)
    return b.add(x, y)


def _larger(b: Translation, x: Value, y: Value) -> Value:
    return x if x is y else b.apply(Fn.OR if x.dtype.kind == "b" else Fn.MAX, x, y)


def _with_varying_data(form: Form) -> Form:
    """Of a list or an optional value only the last part is data. The others say how much there is."""
    match form:
        case Fixed():
            return forms.thawed(form)
        case Rows(_, element):
            return replace(form, element=_with_varying_data(element))
        case Record(kind, parts):
            kept = parts[:-1] if kind else ()
            return replace(form, parts=(*kept, *map(_with_varying_data, parts[len(kept) :])))
    return form


def _are_data(form: Form) -> list[bool]:
    match form:
        case Varying():
            return [False] * len(form.rooms) + [True]
        case Rows(_, element, all_set):
            return [False] * (not all_set) + _are_data(element)
        case Record(kind, parts):
            return [
                is_data and not (kind and at < len(parts) - 1)
                for at, part in enumerate(parts)
                for is_data in _are_data(part)
            ]
    return []
