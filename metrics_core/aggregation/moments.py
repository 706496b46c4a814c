"""The variance of real-valued labels, accurate for a large mean and exactly 0 for equal labels."""

from typing import NamedTuple

import numpy as np

from metrics_core.records.batch import Array

# Below this ratio of Σw(y − mean)² to Σwy², their difference loses too many digits.
_MIN_VARIANCE_RATIO = 1e-3


def is_variance_accurate(w: Array, wy: Array, wyy: Array) -> bool:
    """Return whether Σw, Σwy and Σwy² give every group's variance without cancellation."""
    return bool((wyy - wy / w * wy >= _MIN_VARIANCE_RATIO * wyy).all())


class ShiftedMoments(NamedTuple):
    """Per group: a pivot near its labels, then Σw, Σw(y − pivot) and Σw(y − pivot)²."""

    pivot: Array
    weight: Array
    first: Array | float = 0.0
    second: Array | float = 0.0

    @classmethod
    def from_raw_sums(cls, w: Array, wy: Array, wyy: Array) -> ShiftedMoments:
        """Convert Σw, Σwy and Σwy², for which `is_variance_accurate` must hold."""
        mean = wy / w
        return cls(mean, w, np.zeros(len(w)), wyy - mean * wy)

    def merge_groups(self, indices: Array, group_count: int) -> ShiftedMoments:
        """Merge the groups that have the same index. A raw row is a group of one."""
        pivot = np.zeros(group_count)
        pivot[indices] = self.pivot
        offset = self.pivot - pivot.take(indices)
        first = self.weight * offset
        second = offset * (first + 2 * self.first) + self.second
        terms = (self.weight, first + self.first, second)
        return ShiftedMoments(pivot, *(np.bincount(indices, term, group_count) for term in terms))

    def take(self, indices: Array) -> ShiftedMoments:
        return ShiftedMoments(*(np.asarray(column)[indices] for column in self))

    @property
    def variance(self) -> Array:
        return np.maximum(self.second / self.weight - (self.first / self.weight) ** 2, 0)
