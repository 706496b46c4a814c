"""A replacement for `numpy.searchsorted` that indexes a table by the top bits of each float."""

from copy import copy

import numpy as np

from metrics_core.records.batch import Array


class BinLookupTable:
    """Maps a finite value to its bin: the number of `boundaries` below it.

    Nearly all values should lie in [`minimum`, `maximum`]. Others take a binary search.
    """

    def __init__(self, boundaries: Array, minimum: float, maximum: float, max_slots: int) -> None:
        self._boundaries = np.append(boundaries, np.inf)
        inner = boundaries[(boundaries > minimum) & (boundaries < maximum)]
        if tail_size := len(inner) // 300:
            # The first and the last slot take the tails, which leaves finer slots for the rest.
            minimum, maximum = inner[tail_size - 1], inner[-tail_size]
        # Slots are uniform just above the minimum and logarithmic beyond, which suits most scores.
        uniform_width = inner[len(inner) // 50] - minimum if len(inner) else 1.0
        uniform_width = max(uniform_width, (maximum - minimum) * 2.0**-30)
        self._origin = min(minimum - uniform_width, np.nextafter(minimum, -np.inf))
        if 0 < maximum * 2.0**-24 < minimum:
            # With origin 0, slots align with the histogram bins that most boundaries come from.
            self._origin = 0.0
        first, last = (np.array([minimum, maximum]) - self._origin).view(np.int64).tolist()
        # With a shift of 0, the slot of a value below the origin would overflow.
        self._shift = max(((last - first) // max_slots).bit_length(), 1)
        self._first_slot = (first >> self._shift) - 1
        self._last_slot = (last >> self._shift) - self._first_slot + 1
        slots = self._compute_slots(boundaries).clip(0, self._last_slot)
        counts = np.bincount(slots + 1, minlength=self._last_slot + 2)[:-1]
        self._table = np.cumsum(counts, dtype=np.int32)
        # A slot that spans several bins holds the bitwise complement of its first bin.
        next_slots = self._compute_slots(np.nextafter(boundaries, np.inf)).clip(0, self._last_slot)
        split_slots = slots[slots == next_slots]
        self._table[split_slots] = ~self._table[split_slots]

    def specialize(self, distinct_values: Array) -> BinLookupTable:
        """Return a table for only `distinct_values`, in which ties need no search."""
        slots = self._compute_slots(distinct_values).clip(0, self._last_slot)
        is_alone = np.bincount(slots)[slots] == 1
        specialized = copy(self)
        specialized._table = self._table.copy()
        specialized._table[slots[is_alone]] = self.find_bins(distinct_values[is_alone])
        return specialized

    def find_bins(self, values: Array) -> Array:
        bins = self._table.take(self._compute_slots(values), mode="clip")
        ambiguous = np.flatnonzero(bins < 0)
        values, resolved = values.take(ambiguous), ~bins.take(ambiguous)
        # Most slots that have a boundary have only one.
        resolved += values > self._boundaries.take(resolved)
        unresolved = np.flatnonzero(values > self._boundaries.take(resolved))
        resolved[unresolved] = np.searchsorted(self._boundaries, values[unresolved])
        bins[ambiguous] = resolved
        return bins

    def _compute_slots(self, values: Array) -> Array:
        if self._origin:
            slots = (values - self._origin).view(np.int64)
            slots >>= self._shift
        else:
            slots = values.view(np.int64) >> self._shift
        slots -= self._first_slot
        return slots
