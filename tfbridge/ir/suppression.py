"""Greedy non-maximum suppression, in which each choice depends on all the earlier ones."""

from dataclasses import dataclass

import numpy as np

from tfbridge.ir.graph import Op, require
from tfbridge.ir.types import F32, I32, Array, TensorType


@dataclass(frozen=True)
class Suppress(Op):
    """Takes the best box, penalises the others for overlapping it, and goes on until `count` are taken.

    `boxes` is [images, boxes, 4], each the lower and then the upper corner. `scores` is [images, classes,
    boxes], and every class chooses by itself. `rules` holds five numbers:

    - A box is out unless its score is above the first,
    - and is out once its intersection over union with a taken box is above the second.
    - Otherwise its score is multiplied by exp(third * IoU ** 2),
    - or by the fourth if the IoU is NaN.
    - The fifth is how many boxes, from the first on, take part at all.

    The best has the highest score, but a negative score gains no rank by shrinking. Ties go to the first.
    The result is [images, classes, 2, count]: the positions taken and then -1, and their last scores' bits.
    """

    count: int

    def infer(self, boxes: TensorType, scores: TensorType, rules: TensorType) -> TensorType:
        valid = scores.dtype == F32 and scores.rank == 3 and 0 <= self.count <= scores.shape[2]
        require(valid, "Suppress takes float32 rows of at least `count` scores", scores, self)
        images, classes, size = scores.shape
        require(boxes == TensorType(F32, (images, size, 4)), "one box for each score", boxes, scores)
        require(rules == TensorType(F32, (5,)), "Suppress takes five rules", rules)
        return TensorType(I32, (images, classes, 2, self.count))

    @np.errstate(all="ignore")
    def evaluate(self, boxes: Array, scores: Array, rules: Array) -> Array:
        result = np.zeros((*scores.shape[:2], 2, self.count), I32)
        result[:, :, 0] = -1
        floor, most_overlap, decay, undefined, length = rules
        for image, kind in np.ndindex(scores.shape[:2]):
            first = scores[image, kind]
            (places,) = np.nonzero((first > floor) & (np.arange(first.size) < length))
            current = first[places]
            for turn in range(self.count):
                if not places.size:
                    break
                best = np.argmax(np.minimum(current, first[places]))
                result[image, kind, :, turn] = places[best], current[best].view(I32)
                overlap = _overlaps(boxes[image, places], boxes[image, places[best]])
                current = current * np.where(np.isnan(overlap), undefined, np.exp(decay * overlap * overlap))
                stays = (current > floor) & ~(overlap > most_overlap) & (places != places[best])
                places, current = places[stays], current[stays]
        return result


def _overlaps(boxes: Array, taken: Array) -> Array:
    """Intersection over union, which is 0 where either box has no area."""
    areas, area = ((each[..., 2:] - each[..., :2]).prod(-1) for each in (boxes, taken))
    sides = np.minimum(boxes[:, 2:], taken[2:]) - np.maximum(boxes[:, :2], taken[:2])
    shared = np.maximum(sides, 0).prod(-1)
    return np.where((areas <= 0) | (area <= 0), 0, shared / (areas + area - shared))
