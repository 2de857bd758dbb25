"""The generators by op, and the choice among them."""

from tfbridge.ir.types import DTYPES
from tfbridge.translate import REGISTRY

GENERATORS = {}
"""By op type, or by the name of a pattern of several ops."""

_WEIGHTS = {}
_NOT_EXPORTABLE = set()


def generates(ops, weight=1, exportable=True):
    """Register `generator(draft, op)` for the ops, which are named with spaces between."""

    def register(generator):
        for op in ops.split():
            assert op not in GENERATORS, f"{op} has two generators"
            GENERATORS[op], _WEIGHTS[op] = generator, weight
            if not exportable and op not in REGISTRY:
                _NOT_EXPORTABLE.add(op)
        return generator

    return register


def choose(g):
    ops = sorted(GENERATORS.keys() - _NOT_EXPORTABLE if g.exportable else GENERATORS)
    return g.random.choices(ops, [_WEIGHTS[op] for op in ops])[0]


def draw_op(g, op):
    """Try to add the op. Now and then its dtype is one that the bridge leaves to TensorFlow."""
    is_taken = op in REGISTRY and (g.exportable or g.chance(0.97))
    g.dtypes = REGISTRY[op].dtypes & DTYPES if is_taken else DTYPES
    before = len(g.steps)
    with g.attempt():
        GENERATORS[op](g, op)
    return len(g.steps) > before
