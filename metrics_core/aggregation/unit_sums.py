"""Moments over units, including units whose rows span several batches."""

import numpy as np
from scipy.sparse import coo_array, csr_array

from metrics_core.aggregation.group_keys import Slicing, factorize_keys
from metrics_core.aggregation.kernel import BinIndex
from metrics_core.aggregation.slice_sums import SliceSums
from metrics_core.records.batch import Array, RowBatch

UNIT_COLUMNS = ("units", "unit_ww", "unit_www", "unit_wr", "unit_rr", "unit_rrr")


def add_units(
    tables: list[SliceSums],
    slicings: list[Slicing],
    index: BinIndex,
    predictions: Array,
    labels: Array,
    batch: RowBatch,
) -> None:
    """Add the units of `batch` to `tables`.

    The moments are not linear in a unit's sums. The sums of a `partial_unit` are therefore kept
    under the key (bucketing, unit) until `complete_partial_units` is called.
    """
    binning, rows = index.binning, _UnitRows(batch, labels - predictions)
    bins = index.lookup.find_bins(predictions).take(rows.order)
    row_buckets = {
        name: buckets.map_bins(binning.bin_boundaries).astype(np.int32).take(bins)
        for name, buckets in binning.buckets.items()
    }
    for table, (_, codes, values) in zip(tables, slicings, strict=False):
        # Several codes may have the same value, and so the same key.
        if codes is None:
            slice_keys = table.get_keys(values, np.zeros(1, int), 0).repeat(len(batch))
        else:
            slice_keys = table.get_keys(values, codes.take(rows.order), 0)
        key_count = len(table.slice_ids) * table.key_stride
        slice_keys = slice_keys.astype(np.int32 if key_count < 2**31 else np.int64)
        for bucketing in (None, *(binning.slice_bucketings if table.columns else row_buckets)):
            keys = slice_keys + row_buckets[bucketing] if bucketing else slice_keys
            groups, starts, sums = rows.sum_pairs(keys, key_count)
            if batch.partial_unit is None:
                table.unit_sums[bucketing].add(groups, _sum_moments(sums.real, sums.imag, starts))
            else:
                columns = np.column_stack([sums.real, sums.imag])
                table.unit_sums[bucketing, batch.partial_unit].add(groups, columns)


def complete_partial_units(table: SliceSums) -> None:
    """Convert the sums of partial units to moments, after all batches have been merged."""
    for key in [key for key in table.unit_sums if isinstance(key, tuple)]:
        unit = table.unit_sums.pop(key)
        table.unit_sums[key[0]].add(
            unit.keys, _sum_moments(unit.sums[:, 0], unit.sums[:, 1], np.arange(len(unit.keys)))
        )


class _UnitRows:
    """The rows of a batch in the order of their units.

    The conversions between sparse formats are stable counting sorts that release the GIL.
    """

    def __init__(self, batch: RowBatch, residuals: Array) -> None:
        assert batch.units is not None
        # One complex number holds a row's weight and its weighted residual.
        terms = np.empty(len(batch), complex)
        terms.real = 1.0 if batch.weights is None else batch.weights
        np.multiply(terms.real, residuals, out=terms.imag)
        coordinates = batch.units.astype(np.int32), np.arange(len(batch), dtype=np.int32)
        matrix = coo_array((terms, coordinates)).tocsr()
        self._terms: Array = matrix.data
        self._unit_starts: Array = matrix.indptr
        self.order: Array = matrix.indices.astype(np.intp)

    def sum_pairs(self, keys: Array, key_count: int) -> tuple[Array, Array, Array]:
        """Sum the terms by key and unit. `keys` has the key of each row of `order`.

        Return the distinct keys, the index of each one's first sum, and the sums.
        """
        distinct_keys = None
        if key_count > len(keys):
            distinct_keys, keys = factorize_keys(keys, key_count)
            key_count = len(distinct_keys)
        shape = len(self._unit_starts) - 1, key_count
        matrix = csr_array((self._terms, keys, self._unit_starts), shape).tocsc()
        matrix.has_sorted_indices = True
        matrix.sum_duplicates()
        nonempty = np.flatnonzero(np.diff(matrix.indptr))
        groups = nonempty if distinct_keys is None else distinct_keys.astype(np.int64)
        return groups, matrix.indptr[nonempty], matrix.data


def _sum_moments(w: Array, r: Array, starts: Array) -> Array:
    """Return `UNIT_COLUMNS` for the groups at `starts`, from each unit's weight and residual."""
    ww, rr = w * w, r * r
    sums = [np.add.reduceat(term, starts) for term in (ww, ww * w, w * r, rr, rr * r)]
    return np.column_stack([np.diff(starts, append=len(w)), *sums])
