"""Where labels and predictions are missing, and how far that could move the measured bias."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import kolmogorov

from metrics_core.aggregation.aggregator import OutputAggregator
from metrics_core.aggregation.grouped_sum import sum_by_index
from metrics_core.aggregation.slice_sums import SliceSums
from metrics_core.records.batch import Array
from metrics_core.records.group_table import GroupTable

MAX_INCOMPLETE_SLICES = 100
_MAX_UNLABELLED_SLICES = 20
# A few heavy rows can hold half of a small slice's sampling weight by chance.
_MIN_MISSING_ROWS_FOR_WEIGHT = 5
_DEPENDENCE_P_VALUE = 0.001
# With millions of rows, a smaller Kolmogorov–Smirnov distance is significant but harmless.
_MIN_DEPENDENCE_DISTANCE = 0.05
# The worst case is evaluated for a bucket that reaches either size.
_LARGE_BUCKET_SHARE, _LARGE_BUCKET_ROWS = 0.05, 1000


def find_slices_without_labels(tables: list[SliceSums]) -> list[dict[str, Any]]:
    slices: list[dict[str, Any]] = [
        {"slice": dict(zip(sums.columns, value, strict=True)), "rows": row_count}
        for sums in tables
        for value, row_count in sums.missing["label"].rows.items()
        if value not in sums.slice_ids
    ]
    slices.sort(key=lambda entry: (-entry["rows"], str(entry["slice"])))
    return slices[:_MAX_UNLABELLED_SLICES]


def find_incomplete_slices(
    table: GroupTable, tables: list[SliceSums], row_count: int, has_frequency_weights: bool
) -> list[dict[str, Any]]:
    """Return `DatasetStatistics.incomplete_slices`. `row_count` is the number of used rows."""
    overall, *sliced = tables
    candidates = []
    for role, overall_missing in overall.missing.items():
        if not overall_missing.rows:
            continue
        overall_share = overall_missing.rows[()] / (overall_missing.rows[()] + row_count)
        for sums in sliced:
            indices = table.find_slices(sums.columns).tolist()
            index_by_value = {tuple(table["slice"][index].values()): index for index in indices}
            missing = sums.missing[role]
            for value, missing_rows in missing.rows.items():
                index = index_by_value.get(value)
                rows = missing_rows + (0 if index is None else int(table["rows"][index]))
                weight = missing.weight[value] + (0 if index is None else table["weight"][index])
                share = 0.0 if has_frequency_weights else missing_rows / rows
                if has_frequency_weights or missing_rows >= _MIN_MISSING_ROWS_FOR_WEIGHT:
                    share = max(share, missing.weight[value] / weight)
                if share > 0.5:
                    entry = {
                        "slice": dict(zip(sums.columns, value, strict=True)),
                        "role": role,
                        "rows": rows,
                        "weight": float(weight),
                        "missing_share": float(share),
                    }
                    sample_size = weight if has_frequency_weights else rows
                    score = (share - overall_share) * sample_size**0.5
                    candidates.append((-score, str(value), entry))
    candidates.sort(key=lambda candidate: candidate[:2])
    return [entry for *_, entry in candidates[:MAX_INCOMPLETE_SLICES]]


def compute_worst_cases(output: OutputAggregator, rows_per_unit: float) -> Iterator[dict[str, Any]]:
    """Yield one output's `DatasetStatistics.worst_case_groups`."""
    unlabelled = output.unlabelled_sums
    if isinstance(unlabelled, float):
        return
    if not _depends_on_prediction(output.bin_sums[:, 0], unlabelled[:, 0], rows_per_unit):
        return
    family, binning = output.family, output.binning
    minimum, maximum = family.value_range if family.is_probability else output.extremes.label_range
    bin_sums = np.column_stack([output.bin_sums, unlabelled])

    def summarize(sums: Array, is_bucket: bool) -> dict[str, Any]:
        rows, weight, sum_wp, sum_wy, missing_rows, missing_weight, missing_wp = sums.tolist()
        total_weight = weight + missing_weight
        # A bucket's labelled rows count as calibrated, so that their noise exceeds no limit.
        label_sum = sum_wp if is_bucket else sum_wy
        return {
            "rows": int(rows + missing_rows),
            "missing_rows": int(missing_rows),
            "mean_prediction": (sum_wp + missing_wp) / total_weight,
            "min_mean_label": (label_sum + missing_weight * minimum) / total_weight,
            "max_mean_label": (label_sum + missing_weight * maximum) / total_weight,
        }

    totals = bin_sums.sum(axis=0)
    yield {"kind": "all", "slice": {}, "bucketing": None} | summarize(totals, is_bucket=False)
    min_rows = min(_LARGE_BUCKET_SHARE * (totals[0] + totals[4]), _LARGE_BUCKET_ROWS)
    for name, buckets in binning.buckets.items():
        indices = buckets.map_bins(binning.bin_boundaries)
        bucket_sums = sum_by_index(indices, len(buckets.boundaries) + 1, bin_sums)
        for lower, upper, sums in zip(buckets.lowers, buckets.uppers, bucket_sums, strict=False):
            if sums[4] and sums[0] + sums[4] >= min_rows:
                identity = {"kind": "bucket", "slice": {}, "bucketing": name}
                bounds = {"lower": float(lower), "upper": float(upper)}
                yield identity | bounds | summarize(sums, is_bucket=True)


def _depends_on_prediction(labelled: Array, unlabelled: Array, rows_per_unit: float) -> bool:
    """Run a two-sample Kolmogorov–Smirnov test on the row counts per bin."""
    n, m = labelled.sum(), unlabelled.sum()
    distance = np.abs(labelled.cumsum() / n - unlabelled.cumsum() / m).max()
    p_value = kolmogorov(distance * (n * m / (n + m) / rows_per_unit) ** 0.5)
    return bool(distance > _MIN_DEPENDENCE_DISTANCE and p_value < _DEPENDENCE_P_VALUE)
