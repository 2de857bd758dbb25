"""Gives an op operands whose lengths only the device knows, with poison in their padding."""

import numpy as np

from test.support.bridge import counted
from test.support.numbers import draw
from test.support.oracle import check, tf
from test.support.recordings import RUN
from tfbridge.ir.types import INTEGERS


def check_counted(fn, *inputs, axes=None, reference=None, **settings):
    """As `check`, first as it stands, and then with each input picked out of a longer one by a mask.

    `axes` lists the inputs and axes to do that for, as pairs. By default they are all first axes.
    """
    arrays = draw(inputs)
    axes = [(at, 0) for at, x in enumerate(arrays) if x.ndim] if axes is None else axes
    longer, masks = list(arrays), []
    for at, axis in axes:
        x, extra = longer[at], 1 + len(masks) % 3
        poison = np.iinfo(x.dtype).max if x.dtype in INTEGERS else np.nan
        # A gather's padding repeats its first element.
        before = np.full((*x.shape[:axis], extra, *x.shape[axis + 1 :]), poison).astype(x.dtype)
        longer[at] = np.concatenate([before, x], axis)
        masks.append(np.arange(longer[at].shape[axis]) >= extra)

    def both_ways(function):
        def run(*tensors):
            plain, picked = tensors[: len(arrays)], list(tensors[len(arrays) : 2 * len(arrays)])
            for (at, axis), mask in zip(axes, tensors[2 * len(arrays) :]):
                picked[at] = tf.gather(picked[at], tf.where(mask)[:, 0], axis=axis)
            return function(*plain), function(*picked)

        return run

    # A program that gave up its padding would compile again for the counts that it found.
    with counted(cluster_compiles=len(RUN.backends)):
        return check(
            both_ways(fn), *arrays, *longer, *masks, reference=both_ways(reference or fn), **settings
        )
