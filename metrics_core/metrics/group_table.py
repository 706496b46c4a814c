"""Converts the sums of one output to its rows in the table of groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from metrics_core.aggregation.aggregator import OutputAggregator
from metrics_core.aggregation.binning import Buckets
from metrics_core.aggregation.group_keys import factorize_keys
from metrics_core.aggregation.grouped_sum import sum_by_index
from metrics_core.aggregation.slice_sums import SliceSums
from metrics_core.aggregation.unit_sums import UNIT_COLUMNS
from metrics_core.formatting import format_slice_name
from metrics_core.metrics.calibration import compute_calibration_metrics
from metrics_core.records.batch import Array
from metrics_core.records.group_table import CURVE_METRICS, ERROR_METRICS, SUM_COLUMNS, GroupTable
from metrics_core.records.metrics import compute_metrics, divide_where_positive
from metrics_core.tasks.families import Family

Block = dict[str, Array]
"""The columns of the groups that share a class, a slicing and a bucketing."""
BandRanges = Mapping[str, Mapping[str | None, str | None]]
"""Per banded column: its band names in ascending order, each with the range to show, or None.
Calendar periods have no entries, as their names sort in time order."""

_POINT_COLUMNS = ("rows", "weight", "mean_prediction", "mean_label")
_TEXT_COLUMNS = ("band_ranges",)


def build_output_blocks(
    output: OutputAggregator, class_name: str | None, missing: list[SliceSums], bands: BandRanges
) -> list[Block]:
    """Return the block of all rows first. `missing` has the unlabelled rows of each slicing."""
    binning, blocks = output.binning, []
    for table, missing_sums in zip(output.tables, missing, strict=False):
        builder = _BlockBuilder(output, table, class_name, bands)
        blocks.append(builder.build_slice_block(missing_sums))
        bucketings = binning.slice_bucketings if table.columns else binning.buckets
        blocks += map(builder.build_bucket_block, bucketings)
    if output.family.is_probability:
        values = _compute_curve_metrics(output, blocks[0]) | {"sum_y": output.label_sum}
        blocks[0] |= {name: np.array([value]) for name, value in values.items()}
    return blocks


def concatenate_blocks(blocks: list[Block]) -> GroupTable:
    """Return one table, in which a column that a block lacks is null.

    This empties `blocks` column by column, so that memory never holds two copies of the table.
    A column that all blocks lack is a read-only view of one NaN.
    """
    names = [name for block in blocks for name in block if name not in SUM_COLUMNS]
    sizes = [len(block["rows"]) for block in blocks]
    columns = {}
    for name in dict.fromkeys([*names, *CURVE_METRICS, *ERROR_METRICS, *SUM_COLUMNS]):
        if not any(name in block for block in blocks):
            columns[name] = np.broadcast_to(np.nan, sum(sizes))
            continue
        null: Any = None if name in _TEXT_COLUMNS else np.nan
        columns[name] = np.concatenate(
            [
                block.pop(name) if name in block else np.full(size, null)
                for block, size in zip(blocks, sizes, strict=True)
            ]
        )
    return GroupTable(columns)


def build_calibration_points(output: OutputAggregator, class_name: str | None) -> Block:
    buckets = output.binning.point_buckets
    indices, sums = _sum_buckets(output, buckets)
    means = _compute_means(output.statistics.to_columns(sums), output.family)
    return {
        "class": _repeat_value(class_name, len(indices)),
        "lower": buckets.lowers[indices],
        "upper": buckets.uppers[indices],
        **{name: means[name] for name in _POINT_COLUMNS},
    }


def _sum_buckets(output: OutputAggregator, buckets: Buckets) -> tuple[Array, Array]:
    """Return the indices and the sums of the buckets that hold rows."""
    indices = buckets.map_bins(output.binning.bin_boundaries)
    starts = np.flatnonzero(np.diff(indices, prepend=-1))
    sums = np.add.reduceat(output.bin_sums, starts)
    has_rows = sums[:, 0] > 0
    return indices[starts][has_rows], sums[has_rows]


def _compute_curve_metrics(output: OutputAggregator, overall: Block) -> dict[str, float]:
    binning, to_columns = output.binning, output.statistics.to_columns
    metrics = compute_calibration_metrics(
        to_columns(output.bin_sums[output.bin_sums[:, 0] > 0]),
        binning.is_curve_exact,
        overall["brier"][0],
        overall["label_variance"][0],
    )
    buckets = to_columns(_sum_buckets(output, binning.ece_buckets)[1])
    return metrics | {"ece": np.abs(buckets["wr"]).sum() / buckets["w"].sum()}


class _BlockBuilder:
    """Builds the blocks of one slicing. Slices are sorted by value or band, with null last."""

    def __init__(
        self, output: OutputAggregator, table: SliceSums, class_name: str | None, bands: BandRanges
    ) -> None:
        self._output, self._table, self._class_name = output, table, class_name
        self._bands = {column: bands[column] for column in table.columns if column in bands}
        self._values = table.sort_slices(bands)
        self._slice_ids = np.array([table.slice_ids[value] for value in self._values])
        slice_ids, self._bins = np.divmod(table.bin_sums.keys, table.key_stride)
        self._slice_indices = np.argsort(self._slice_ids)[slice_ids]
        """For each row of `table.bin_sums`, the index of its slice in `_values`."""
        selectors = [dict(zip(table.columns, value, strict=True)) for value in self._values]
        self._slice_columns = {
            "slice": np.array(selectors),
            "slice_name": np.array([format_slice_name(each) or None for each in selectors], object),
        }
        if self._bands:
            self._slice_columns["band_order"] = np.arange(len(selectors), dtype=np.float64)
            self._slice_columns["band_ranges"] = np.array(
                [self._format_ranges(selector) for selector in selectors], object
            )

    def build_slice_block(self, missing: SliceSums) -> Block:
        indices, table = np.arange(len(self._values)), self._table
        sums = self._output.statistics.to_columns(
            sum_by_index(self._slice_indices, len(indices), table.bin_sums.sums)
        )
        if table.label_moments is None:
            sums["label_variance"] = _compute_probability_variance(sums)
        else:
            sums["label_variance"] = table.label_moments.variance[self._slice_ids]
        unlabelled = [missing.missing["label"].rows[value] for value in self._values]
        return (
            self._build_block("slice" if table.columns else "all", indices, None, 0, sums)
            | compute_metrics("slice", sums, self._output.family)
            | {"missing_labels": np.array(unlabelled, np.float64)}
        )

    def build_bucket_block(self, bucketing: str) -> Block:
        buckets = self._output.binning.buckets[bucketing]
        bins = self._output.index.get_coarse_bins(bool(self._table.columns))
        bucket_count = len(buckets.uppers)
        keys = self._slice_indices * bucket_count + buckets.map_bins(bins.boundaries)[self._bins]
        keys, indices = factorize_keys(keys, len(self._values) * bucket_count)
        slice_indices, bucket_indices = np.divmod(keys, bucket_count)
        sums = sum_by_index(indices, len(keys), self._table.bin_sums.sums)
        kind = "slice_bucket" if self._table.columns else "bucket"
        columns = self._output.statistics.to_columns(sums)
        return self._build_block(kind, slice_indices, bucketing, bucket_indices, columns) | {
            "lower": buckets.lowers[bucket_indices],
            "upper": buckets.uppers[bucket_indices],
        }

    def _build_block(
        self,
        kind: str,
        slice_indices: Array,
        bucketing: str | None,
        bucket_indices: Array | int,
        sums: Block,
    ) -> Block:
        size, table = len(slice_indices), self._table
        per_slice = {name: column[slice_indices] for name, column in self._slice_columns.items()}
        block = {
            "kind": _repeat_value(kind, size),
            "class": _repeat_value(self._class_name, size),
            "slice": per_slice.pop("slice"),
            "slicing": _repeat_value(",".join(table.columns) or None, size),
            **per_slice,
            "bucketing": _repeat_value(bucketing, size),
            "lower": np.full(size, np.nan),
            "upper": np.full(size, np.nan),
            **_compute_means(sums, self._output.family),
            "expected_total": sums["wp"],
            "actual_total": sums["wy"],
            "actual_to_expected": divide_where_positive(sums["wy"], sums["wp"]),
            **{f"sum_{name}": sums[name] for name in sums if f"sum_{name}" in SUM_COLUMNS},
        }
        if unit_sums := table.unit_sums.get(bucketing):
            keys = self._slice_ids[slice_indices] * table.key_stride + bucket_indices
            moments = unit_sums.sums[np.searchsorted(unit_sums.keys, keys)]
            block.update(zip(UNIT_COLUMNS, moments.T, strict=True))
        return block

    def _format_ranges(self, selector: dict[str, str | None]) -> str | None:
        ranges = {column: bands.get(selector[column]) for column, bands in self._bands.items()}
        return ", ".join(f"{column} in {text}" for column, text in ranges.items() if text) or None


def _repeat_value(value: Any, size: int) -> Array:
    return np.array([value], dtype=object).repeat(size)


def _compute_means(sums: Block, family: Family) -> Block:
    counts = {"rows": sums["rows"].astype(np.int64), "weight": sums["w"]}
    return counts | compute_metrics("group", sums, family)


def _compute_probability_variance(sums: Block) -> Array:
    mean_square = sums["wyy"] / sums["w"]
    variance = mean_square - (sums["wy"] / sums["w"]) ** 2
    # Equal labels such as 0.1 leave a rounding error, which must not become R²'s denominator.
    return np.where(variance > 1e-11 * mean_square, variance, 0.0)
