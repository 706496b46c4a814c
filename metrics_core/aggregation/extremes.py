"""The extreme labels of a regression, which decide whether the default limits can be trusted."""

from typing import Self

import numpy as np

from metrics_core.records.batch import Array

MAX_OUTLIER_COUNT = 100
_MAX_RARE_SHARE = 0.01
_MAX_OUTLIER_SHARE = 0.05
# Outliers lie this many times as far from the mean as any other label. In a heavy tail, the
# ratio of consecutive labels is near 1.
_MIN_OUTLIER_RATIO = 3
_TAIL_SIZE = MAX_OUTLIER_COUNT + 1
_PROBE_ROW_COUNT = 8192


class _Tail:
    """The `_TAIL_SIZE` largest labels (`sign` = 1) or smallest (−1), the most extreme first."""

    def __init__(self, sign: int) -> None:
        self._sign = sign
        self.labels: Array = np.empty(0)
        self.weights: Array = np.empty(0)
        self.tied_row_count, self.tied_weight = 0, 0.0
        """Of all rows whose label is the most extreme one."""

    def add(self, labels: Array, weights: Array | None) -> None:
        if len(self.labels) < _TAIL_SIZE and len(labels) > _PROBE_ROW_COUNT:
            # The first rows give a threshold that excludes nearly all of the others.
            for part in (slice(_PROBE_ROW_COUNT), slice(_PROBE_ROW_COUNT, None)):
                self.add(labels[part], None if weights is None else weights[part])
            return
        threshold = self.labels[-1] if len(self.labels) == _TAIL_SIZE else -self._sign * np.inf
        indices = np.flatnonzero(labels > threshold if self._sign > 0 else labels < threshold)
        if len(indices) > _TAIL_SIZE:
            indices = indices[np.argpartition(-self._sign * labels[indices], _TAIL_SIZE)]
            indices = indices[:_TAIL_SIZE]
        self._insert(
            labels[indices], np.ones(len(indices)) if weights is None else weights[indices]
        )
        # Ties with a label that fills the whole tail are not among `indices`.
        if self.labels[0] == threshold or (labels[indices] == self.labels[0]).any():
            is_tied = labels == self.labels[0]
            row_count = int(np.count_nonzero(is_tied))
            self.tied_row_count += row_count
            self.tied_weight += row_count if weights is None else (weights * is_tied).sum()

    def merge(self, other: Self) -> None:
        if len(other.labels):
            self._insert(other.labels, other.weights)
            if other.labels[0] == self.labels[0]:
                self.tied_row_count += other.tied_row_count
                self.tied_weight += other.tied_weight

    def _insert(self, labels: Array, weights: Array) -> None:
        previous = self.labels[:1]
        labels = np.concatenate([self.labels, labels])
        order = np.argsort(-self._sign * labels, kind="stable")[:_TAIL_SIZE]
        self.labels, self.weights = labels[order], np.concatenate([self.weights, weights])[order]
        if not np.array_equal(previous, self.labels[:1]):
            self.tied_row_count, self.tied_weight = 0, 0.0


def _sum_weighted(values: Array, weights: Array | None) -> float:
    # Unlike `dot`, `einsum` starts no BLAS threads.
    return float(values.sum() if weights is None else np.einsum("i,i", values, weights))


class LabelExtremes:
    """In the methods, `mean` is the mean label and `sum_of_squares` is Σw(y − mean)²."""

    def __init__(self) -> None:
        self._negative_total = 0.0
        self._heavy_rows: set[tuple[float, float]] = set()
        self._tails = _Tail(-1), _Tail(1)

    def add(self, labels: Array, weights: Array | None) -> None:
        for tail in self._tails:
            tail.add(labels, weights)
        if self.label_range[0] < 0:
            negatives = labels.clip(-np.inf, 0.0)
            self._negative_total -= _sum_weighted(negatives, weights)
        if weights is not None:
            # The overall mean is unknown yet. A row with half the variance is one of these two,
            # or in a tail.
            squares = labels - _sum_weighted(labels, weights) / weights.sum()
            squares *= squares
            squares *= weights
            for row in (squares.argmax(), weights.argmax()):
                self._heavy_rows.add((labels[row], weights[row]))

    def merge(self, other: Self) -> None:
        self._negative_total += other._negative_total
        self._heavy_rows |= other._heavy_rows
        for tail, other_tail in zip(self._tails, other._tails, strict=True):
            tail.merge(other_tail)

    @property
    def label_range(self) -> tuple[float, float]:
        lower, upper = self._tails
        return float(lower.labels[0]), float(upper.labels[0])

    def compute_negative_share(self, sum_wy: float) -> float:
        """Return the share of Σw|y| that negative labels hold."""
        negative = self._negative_total
        return min(float(negative / (sum_wy + 2 * negative)), 1.0) if negative else 0.0

    def compute_top_row_share(self, mean: float, sum_of_squares: float) -> float:
        """Return the largest share of `sum_of_squares` that one row holds."""
        tails = (zip(tail.labels, tail.weights, strict=True) for tail in self._tails)
        rows = self._heavy_rows.union(*tails)
        maximum = max(weight * (label - mean) ** 2 for label, weight in rows)
        return float(maximum / sum_of_squares) if sum_of_squares else 0.0

    def find_rare_extreme(
        self, row_count: int, mean: float, sum_of_squares: float
    ) -> tuple[float | None, float]:
        """Return a rare minimum or maximum, such as -9999 for unknown, and its variance share."""
        rare = [tail for tail in self._tails if tail.tied_row_count < _MAX_RARE_SHARE * row_count]
        # Labels with only two values indicate an event, however rare.
        is_indicator = sum(tail.tied_row_count for tail in self._tails) == row_count
        if not rare or not sum_of_squares or is_indicator:
            return None, 0.0
        squares, label = max((t.tied_weight * (t.labels[0] - mean) ** 2, t.labels[0]) for t in rare)
        return float(label), float(squares / sum_of_squares)

    def find_outliers(
        self, row_count: int, mean: float, sum_of_squares: float
    ) -> tuple[int, float]:
        """Return the number of rows beyond the innermost large gap, and their variance share."""
        max_count = min(MAX_OUTLIER_COUNT, max(int(_MAX_RARE_SHARE * row_count), 3))
        if row_count < 10 * max_count or not sum_of_squares:
            return 0, 0.0
        labels = np.concatenate([tail.labels[: max_count + 1] for tail in self._tails])
        weights = np.concatenate([tail.weights[: max_count + 1] for tail in self._tails])
        order = np.argsort(-np.abs(labels - mean))[: max_count + 1]
        distances = np.abs(labels[order] - mean)
        counts = np.flatnonzero(distances[:-1] > _MIN_OUTLIER_RATIO * distances[1:]) + 1
        # Rows tied at an extreme do not count, so that rare claims among zeros are no outliers.
        untied_count = row_count - max(tail.tied_row_count for tail in self._tails)
        counts = counts[counts <= _MAX_OUTLIER_SHARE * untied_count]
        if not len(counts):
            return 0, 0.0
        squares = (weights[order] * distances**2)[: counts[-1]].sum()
        return int(counts[-1]), float(squares / sum_of_squares)
