"""A size that is not known while TensorFlow traces, in a form that translators' checks can take."""

import re

MARK = "\N{OBJECT REPLACEMENT CHARACTER}"
"""Stands for an unknown size in a message. An equation may hold a question mark of its own."""


class Undecided(Exception):
    """The answer depends on an unknown size."""


class UnknownSize(int):
    """Equals every size that is not 0, so that it breaks no rule. Arithmetic on it is unknown too."""

    def __new__(cls) -> "UnknownSize":
        return super().__new__(cls, 1)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnknownSize) or other != 0

    def __ne__(self, other: object) -> bool:
        return False

    def _unknown(self, other: object) -> "UnknownSize":
        return self

    def _undecided(self, *other: object) -> bool:
        raise Undecided

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _unknown
    __floordiv__ = __rfloordiv__ = __mod__ = __rmod__ = _unknown
    __lt__ = __le__ = __gt__ = __ge__ = __hash__ = _undecided

    def __repr__(self) -> str:
        return MARK


class UnknownElement(UnknownSize):
    """An element of a fed permutation or shape. It can be counted and printed, and nothing else."""

    __eq__ = __ne__ = __int__ = __bool__ = __hash__ = UnknownSize._undecided


def count_unknown(*sizes: int) -> int:
    return sum(isinstance(size, UnknownSize) for size in sizes)


def blames_unknown(rule: str) -> bool:
    """Whether a rule quotes an unknown size, other than as part of a shape."""
    return MARK in re.sub(rf"\[[-\d,{MARK}]*\]", "", rule)
