"""Exact order statistics in bounded memory, from a histogram on the top bits of each float."""

from collections.abc import Callable
from typing import Self

import numpy as np

from metrics_core.aggregation.grouped_sum import count_keys
from metrics_core.records.batch import Array

_MAGNITUDE_MASK = np.int64(2**63 - 1)
_MAX_BUFFERED_VALUES = 1 << 17
_FILTER_SIZE = 1 << 17


class RowCountMismatchError(Exception):
    """Two passes over one source returned different rows."""


def to_sortable_integers(values: Array) -> Array:
    """Return integers that have the order of the float64 `values`."""
    keys = values.view(np.int64)
    return keys if keys.min() >= 0 else _flip_negatives((values + 0.0).view(np.int64))


def _flip_negatives(keys: Array) -> Array:
    return keys ^ ((keys >> 63) & _MAGNITUDE_MASK)


class Histogram:
    """Counts of `key >> shift`, with the smallest shift at which they fit in `capacity` bins.

    The bins depend only on the values, not on their order or their division into batches.
    With shift 0, every distinct value is known exactly.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity = capacity
        self.shift = 0
        self.bins: Array = np.empty(0, np.int64)
        self.counts: Array = np.empty(0, np.int64)
        self.minimum, self.maximum = np.inf, -np.inf
        self._buffer: list[Array] = []
        self._buffered_count = 0
        self._window: _DenseWindow | None = None
        self._remainder: Array = np.empty(0)

    def add(self, values: Array) -> None:
        if len(values):
            self._buffer.append(values)
            self._buffered_count += len(values)
        if self._buffered_count >= min(_MAX_BUFFERED_VALUES, 2 * self.capacity):
            self._count_buffer()

    def merge(self, other: Self) -> None:
        """Add the values of `other`, which must not be used afterwards."""
        self._count_buffer()
        other._count_buffer()
        # Merging counts is slow and serial, so the pending values are combined first.
        if not (self._window and other._window and self._window.merge(other._window)):
            other._flush_window()
        self._remainder = np.concatenate([self._remainder, other._remainder])
        self.minimum = min(self.minimum, other.minimum)
        self.maximum = max(self.maximum, other.maximum)
        self._merge_counts(other.bins, other.counts, other.shift)
        self.flush()

    def flush(self) -> Self:
        """Move all pending values into `bins` and `counts`."""
        self._count_buffer()
        self._count_remainder()
        self._flush_window()
        return self

    @property
    def total_count(self) -> int:
        return int(self.counts.sum())

    def find_bins_of_ranks(self, ranks: Array) -> Array:
        return np.searchsorted(np.cumsum(self.counts), ranks, side="right")

    def get_upper_bounds(self, indices: Array | slice = slice(None)) -> Array:
        """Return the largest value that each of the bins at `indices` can hold."""
        keys = self.bins[indices] << self.shift | ((1 << self.shift) - 1)
        return np.minimum(_flip_negatives(keys).view(np.float64), self.maximum)

    def _count_buffer(self) -> None:
        if not self._buffer:
            return
        values = self._buffer[0] if len(self._buffer) == 1 else np.concatenate(self._buffer)
        self._buffer, self._buffered_count = [], 0
        minimum, maximum = values.min() + 0.0, values.max() + 0.0
        self.minimum, self.maximum = min(self.minimum, minimum), max(self.maximum, maximum)
        if not self.shift:
            # The first values reveal the shift, unless they repeat.
            is_first = not len(self.bins)
            self._count_by_sorting(values[: 2 * self.capacity])
            if self.shift and is_first:
                # Counting them again in the window costs less than merging with it.
                self.bins, self.counts = self.bins[:0], self.counts[:0]
            else:
                values = values[2 * self.capacity :]
        if self.shift and len(values) >= self.capacity // 2:
            magnitude = max(-minimum, maximum)
            if not (self._window and self._window.is_suitable(magnitude, self.shift)):
                self._flush_window()
                self._window = _DenseWindow(magnitude, self.shift, 2 * self.capacity)
            values = self._window.count_values(values, minimum)
        # A merge costs as much as sorting `capacity` values, so small remainders are collected.
        self._remainder = np.concatenate([self._remainder, values])
        if len(self._remainder) >= self.capacity:
            self._count_remainder()

    def _count_remainder(self) -> None:
        self._count_by_sorting(self._remainder)
        self._remainder = np.empty(0)

    def _count_by_sorting(self, values: Array) -> None:
        if len(values):
            bins = to_sortable_integers(values) >> self.shift
            bins.sort()
            starts = _find_run_starts(bins)
            self._merge_counts(bins[starts], np.diff(starts, append=len(bins)), self.shift)

    def _flush_window(self) -> None:
        if window := self._window:
            self._window = None
            self._merge_counts(*window.get_counts(self.capacity))

    def _merge_counts(self, bins: Array, counts: Array, shift: int) -> None:
        if not len(bins):
            return
        new_shift = max(shift, self.shift)
        bins = bins >> (new_shift - shift)
        if len(self.bins):
            bins = np.concatenate([self.bins >> (new_shift - self.shift), bins])
            order = bins.argsort(kind="stable")
            bins, counts = bins[order], np.concatenate([self.counts, counts])[order]
        if len(bins) > self.capacity:
            # Adjacent bins merge once the highest bit in which they differ is shifted out.
            differences = (bins[1:] ^ bins[:-1]).view(np.uint64)
            bit_count = int(np.partition(differences, -self.capacity)[-self.capacity]).bit_length()
            bins, new_shift = bins >> bit_count, new_shift + bit_count
        starts = _find_run_starts(bins)
        self.bins, self.counts = bins[starts], np.add.reduceat(counts, starts)
        self.shift = new_shift


class _DenseWindow:
    """Counts the `size` bins of each sign around the largest magnitude, faster than a sort."""

    def __init__(self, magnitude: float, shift: int, size: int) -> None:
        self.shift, self._size = shift, size
        # A rounded end makes the windows of different threads equal.
        step = max(size // 8, 1)
        self._start = max((self._get_bin(magnitude) // step + 2) * step - size, 1)
        self._counts = np.zeros(size)
        """The positive bins, and once there is a negative value, the negative ones."""

    def is_suitable(self, magnitude: float, shift: int) -> bool:
        """Return whether the upper half of the window has the largest `magnitude` of a batch."""
        slot = self._get_bin(magnitude) - self._start
        return shift == self.shift and self._size // 2 <= slot < self._size

    def count_values(self, values: Array, minimum: float) -> Array:
        """Count `values`, and return those whose magnitude is below the window."""
        threshold = self._start << self.shift
        magnitudes = (
            values.view(np.int64) if minimum > 0 else values.view(np.int64) & _MAGNITUDE_MASK
        )
        is_inside = minimum > 0 and int(np.float64(minimum).view(np.int64)) >= threshold
        below = np.empty(0, np.intp) if is_inside else np.flatnonzero(magnitudes < threshold)
        keys = np.empty(len(values), np.int32)
        # The cast drops high bits, which do not affect a difference within the window.
        np.right_shift(magnitudes, self.shift, out=keys, casting="unsafe")
        keys -= np.int64(self._start).astype(np.int32)
        if minimum < 0:
            keys += np.multiply(values < 0, self._size, dtype=np.int32)
            if len(self._counts) == self._size:
                self._counts = np.pad(self._counts, (0, self._size))
        keys[below] = 0
        self._counts += count_keys(keys, len(self._counts))
        self._counts[0] -= len(below)
        return values[below]

    def merge(self, other: Self) -> bool:
        """Add the counts of `other`, and return True, if both have the same bins."""
        layouts = {(each.shift, each._start, len(each._counts)) for each in (self, other)}
        if len(layouts) == 1:
            self._counts += other._counts
        return len(layouts) == 1

    def get_counts(self, capacity: int) -> tuple[Array, Array, int]:
        """Return the nonempty bins in ascending order, their counts, and their shift."""
        counts, start, size, shift = self._counts, self._start, self._size, self.shift
        # Adjacent bins are cheapest to combine while they are dense.
        while start % 2 == size % 2 == 0 and np.count_nonzero(counts > 0) > capacity:
            counts = counts[0::2] + counts[1::2]
            start, size, shift = start // 2, size // 2, shift + 1
        positive = np.flatnonzero(counts[:size] > 0)
        negative = np.flatnonzero(counts[size:] > 0)[::-1]
        bins = np.concatenate([~(negative + start), positive + start])
        return bins, counts[np.append(negative + size, positive)].astype(np.int64), shift

    def _get_bin(self, magnitude: float) -> int:
        return int(np.abs(np.float64(magnitude)).view(np.int64)) >> self.shift


def _find_run_starts(sorted_values: Array) -> Array:
    return np.flatnonzero(np.concatenate([[True], sorted_values[1:] != sorted_values[:-1]]))


class BinFilter:
    """Selects the values that lie in `bins` of a histogram with `shift`."""

    def __init__(self, bins: Array, shift: int) -> None:
        self._bins, self._shift = bins, shift
        # A one-hash Bloom filter on the raw bits rejects most values before the binary search.
        raw_bits = np.append(_flip_negatives(bins << shift), np.array(-0.0).view(np.int64))
        self._is_candidate = np.zeros(_FILTER_SIZE, bool)
        self._is_candidate[(raw_bits >> shift) & (_FILTER_SIZE - 1)] = True

    def select(self, values: Array) -> Array:
        slots = values.view(np.int64) >> self._shift
        slots &= _FILTER_SIZE - 1
        values = values[np.flatnonzero(self._is_candidate.take(slots, mode="wrap"))]
        if not len(values):
            return values
        bins = to_sortable_integers(values) >> self._shift
        return values[self._bins.take(np.searchsorted(self._bins, bins), mode="clip") == bins]


RefinementPass = Callable[[list[BinFilter | None]], list[Histogram]]
"""Reads the rows again, and returns a histogram of the values that each filter selects."""


def select_order_statistics(
    histograms: list[Histogram], ranks: list[Array], refine: RefinementPass
) -> list[Array]:
    """Return, for each histogram, the exact values at its zero-based `ranks`."""
    histograms, ranks = list(histograms), list(ranks)
    while True:
        filters: list[BinFilter | None] = [None] * len(histograms)
        expected_counts = {}
        for index, histogram in enumerate(histograms):
            if histogram.shift and len(ranks[index]):
                bins = histogram.find_bins_of_ranks(ranks[index])
                retained = np.zeros_like(histogram.counts)
                retained[bins] = histogram.counts[bins]
                ranks[index] = ranks[index] - np.cumsum(histogram.counts - retained)[bins]
                filters[index] = BinFilter(histogram.bins[retained > 0], histogram.shift)
                expected_counts[index] = retained.sum()
        if not expected_counts:
            return [
                histogram.get_upper_bounds(histogram.find_bins_of_ranks(requested_ranks))
                for histogram, requested_ranks in zip(histograms, ranks, strict=True)
            ]
        refined = refine(filters)
        for index, expected_count in expected_counts.items():
            if index >= len(refined) or refined[index].total_count != expected_count:
                raise RowCountMismatchError
            histograms[index] = refined[index]
