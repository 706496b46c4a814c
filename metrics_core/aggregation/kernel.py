"""The inner loop: sums the terms of one batch by bin and by slice, in cache-sized chunks."""

from typing import NamedTuple, Self

import numpy as np

from metrics_core.aggregation.bin_lookup import BinLookupTable
from metrics_core.aggregation.binning import Binning
from metrics_core.aggregation.group_keys import CompositeKey, factorize_keys
from metrics_core.aggregation.grouped_sum import Term, sum_terms
from metrics_core.aggregation.statistics import MEAN_SUMS, Columns, SufficientStatistics
from metrics_core.records.batch import Array

CHUNK_ROWS = 1 << 17
"""Shorter chunks make threads contend for the GIL."""
_MAX_DENSE_KEYS = 1 << 18


class CoarseBins:
    """A partition of the predictions whose `boundaries` are some of `fine_boundaries`."""

    def __init__(self, boundaries: Array, fine_boundaries: Array) -> None:
        self.boundaries, self.count = boundaries, len(boundaries) + 1
        self.by_fine_bin = self.map_bins(fine_boundaries).astype(np.int32)
        self.by_split_bin = (2 * self.by_fine_bin[:, None] + np.int32([0, 1])).ravel()
        """The same mapping, for keys that are 2 × bin + label."""

    def map_bins(self, finer_boundaries: Array) -> Array:
        """Return the bin that contains each bin of a finer partition."""
        return np.searchsorted(self.boundaries, np.append(finer_boundaries, np.inf))


class BinIndex:
    """The read-only lookup tables of one output's binning, shared by all threads."""

    def __init__(self, binning: Binning, output_count: int) -> None:
        self.binning = binning
        boundaries = binning.bin_boundaries
        max_slots = min(4 * binning.row_count, 1 << 17, (1 << 22) // output_count)
        self.general_lookup = BinLookupTable(
            boundaries, binning.minimum, binning.maximum, max_slots
        )
        self.lookup = self.general_lookup
        """Only for the predictions of the used rows."""
        if binning.distinct_values is not None:
            self.lookup = self.general_lookup.specialize(binning.distinct_values)
        self.bucket_bins = CoarseBins(binning.bucket_boundaries, boundaries)
        self.slice_bins = CoarseBins(binning.slice_boundaries, boundaries)

    def get_coarse_bins(self, is_sliced: bool) -> CoarseBins:
        """Return the bins by which slices, or else all rows, are summed."""
        return self.slice_bins if is_sliced else self.bucket_bins


class CompositeSums(NamedTuple):
    """One row of `sums` for each pair of a composite code and a bin that has rows."""

    codes: Array
    bins: Array
    sums: Array


class SumTable:
    """The sum of each term for `size` keys."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.sums: Columns = {}

    def add_terms(self, keys: Array, terms: dict[str, Term]) -> None:
        self.add_sums(dict(zip(terms, sum_terms(keys, self.size, terms.values()), strict=True)))

    def add_sums(self, sums: Columns) -> None:
        for name, column in self.sums.items():
            column += sums[name]
        self.sums = self.sums or sums


class CompositeTable(SumTable):
    """The sums by the code of `key`, by coarse bin and, if `is_split`, by label."""

    def __init__(self, key: CompositeKey, index: BinIndex, is_split: bool) -> None:
        self.key, self.bins, self._is_split = key, index.get_coarse_bins(key.is_sliced), is_split
        self.sparse_keys: Array | None = None
        """The pairs of a code and a bin that have sums, if not all do."""
        super().__init__(key.size * self.bins.count << is_split)

    def compress_keys(self, codes: Array, fine_bins: Array) -> Array:
        """Allocate sums only for the pairs that occur, and return each row's pair."""
        keys = codes.astype(np.int64) * self.bins.count + self.bins.by_fine_bin[fine_bins]
        self.sparse_keys, indices = factorize_keys(keys, self.size >> self._is_split)
        self.size = len(self.sparse_keys) << self._is_split
        return indices

    def get_keys(self, codes: Array, coarse_keys: Array) -> Array:
        if self.sparse_keys is not None:
            return (codes << self._is_split) + (coarse_keys & self._is_split)
        keys = np.multiply(codes, self.bins.count << self._is_split, dtype=np.int32)
        keys += coarse_keys
        return keys

    def sum_over_bins(self, columns: list[Array]) -> Array:
        """Return a row for each of `columns` of an unsplit table, with a sum for each code."""
        if self.sparse_keys is None:
            return np.array(columns).reshape(len(columns), self.key.size, -1).sum(axis=2)
        codes = self.sparse_keys // self.bins.count
        return np.array([np.bincount(codes, column, self.key.size) for column in columns])

    def get_nonempty_sums(self, statistics: SufficientStatistics) -> CompositeSums:
        sums = statistics.expand_sums(self.sums, statistics.names, self._is_split)
        nonempty = np.flatnonzero(sums[:, 0])
        keys = nonempty if self.sparse_keys is None else self.sparse_keys[nonempty]
        if len(nonempty) < len(sums):
            sums = sums.take(nonempty, axis=0)
        codes, bins = np.divmod(keys, self.bins.count)
        return CompositeSums(codes, bins, sums)


class KernelSums(NamedTuple):
    is_split: bool
    fine_table: SumTable
    """Only the terms of the means, by fine bin."""
    tables: list[CompositeTable]

    def has_layout(self, other: Self) -> bool:
        """Return whether equal keys mean the same in both, so that their sums can be added."""
        return (
            self.is_split == other.is_split
            and all(table.sparse_keys is None for table in (*self.tables, *other.tables))
            and [table.key for table in self.tables] == [table.key for table in other.tables]
        )

    def add(self, other: Self) -> None:
        self.fine_table.add_sums(other.fine_table.sums)
        for table, other_table in zip(self.tables, other.tables, strict=True):
            table.add_sums(other_table.sums)


def accumulate_batch(
    index: BinIndex,
    statistics: SufficientStatistics,
    predictions: Array,
    labels: Array,
    weights: Array | None,
    composite_codes: list[tuple[CompositeKey, Array]],
) -> KernelSums:
    """Return the sums by fine bin, and a table for each key, given with the code of each row."""
    is_split = statistics.is_split_by_label(labels)
    fine_table = SumTable((len(index.binning.bin_boundaries) + 1) << is_split)
    tables = {}
    for key, codes in composite_codes:
        table = CompositeTable(key, index, is_split)
        if table.size > _MAX_DENSE_KEYS << is_split:
            codes = table.compress_keys(codes, index.lookup.find_bins(predictions))
        tables[table] = codes
    # Each chunk also allocates and adds a table of sums, which must cost less than its rows.
    min_chunk_size = max(CHUNK_ROWS, 4 * max(table.size for table in tables))
    chunk_size = -(-len(predictions) // max(round(len(predictions) / min_chunk_size), 1))
    for start in range(0, len(predictions), chunk_size):
        chunk = slice(start, start + chunk_size)
        keys = index.lookup.find_bins(predictions[chunk])
        if is_split:
            keys += keys
            np.add(keys, labels[chunk], out=keys, casting="unsafe")
        chunk_weights = None if weights is None else weights[chunk]
        terms = statistics.compute_terms(predictions[chunk], labels[chunk], chunk_weights)
        fine_table.add_terms(keys, {n: terms[n] for n in MEAN_SUMS if n in terms})
        coarse_keys = {
            bins: (bins.by_split_bin if is_split else bins.by_fine_bin).take(keys, mode="wrap")
            for bins in {table.bins for table in tables}
        }
        for table, codes in tables.items():
            table.add_terms(table.get_keys(codes[chunk], coarse_keys[table.bins]), terms)
    return KernelSums(is_split, fine_table, list(tables))
