"""Searches values, ranges and pairs of columns for the segments that contain the bias.

The search is greedy: it excludes the rows of the most significant segment and repeats, so that a
segment that only overlaps a biased one is not listed.
"""

from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
from scipy.special import ndtri

from metrics_core.metrics.variance import estimate_intraclass_correlation
from metrics_core.records.batch import Array, BatchSource
from metrics_core.records.measurement import Measurement
from metrics_core.segments.aggregator import (
    EMPIRICAL_VARIANCE,
    MODEL_VARIANCE,
    PREDICTION,
    RESIDUAL,
    ROWS,
    SENSITIVITY,
    WEIGHT,
    ColumnSet,
    ResidualModel,
    SearchPlan,
    Segment,
    SegmentAggregator,
)
from metrics_core.segments.levels import (
    MAX_PAIR_LEVELS,
    MIN_ROWS,
    DiscreteColumn,
    discretize_column,
)
from metrics_core.segments.profile import ColumnParser, ProfileAggregator

FAMILYWISE_ERROR_RATE = 0.02
"""The maximum probability that the search lists any segment for a calibrated model."""
MAX_FINDINGS = 5
MAX_SCANNED_CLASSES = 5
MAX_PAIRED_COLUMNS = 32
_MAX_PAIR_SUMS = 4_000_000

Tables = dict[ColumnSet, Array]


@dataclass(frozen=True)
class _Candidate:
    segment: Segment
    model_index: int
    z: float
    margin: float
    """z² minus its critical value."""
    sums: Array


def search_segments(
    source: BatchSource, measurement: Measurement, parser: ColumnParser
) -> tuple[dict[str, Any], list[Segment]]:
    """Return the findings as JSON, and the segment of each entry of their `scan` key."""
    profiles = source.aggregate(partial(ProfileAggregator, parser))
    scanned = {name: discretize_column(name, p) for name, p in sorted(profiles.scanned.items())}
    columns = [column for column in scanned.values() if isinstance(column, DiscreteColumn)]
    findings: dict[str, Any] = {
        "scan": [],
        "scan_columns": [column.name for column in columns],
        "scan_skipped": {name: each for name, each in scanned.items() if isinstance(each, str)},
    }
    sliced = (discretize_column(name, profile) for name, profile in sorted(profiles.sliced.items()))
    columns += [column for column in sliced if isinstance(column, DiscreteColumn)]
    if not columns:
        return findings, []
    slicings = [set(slicing) for slicing in measurement.config.slices]
    models = _fit_residual_models(source, measurement)
    single_columns: list[ColumnSet] = [(index,) for index in range(len(columns))]
    plan = SearchPlan(measurement.task_type, parser, columns, single_columns, models)
    plan = replace(plan, column_sets=single_columns + _select_pairs(source, plan))

    remaining = totals = source.aggregate(partial(SegmentAggregator, plan)).build_tables()
    excluded: list[Segment] = []
    listed: list[Segment] = []
    while len(listed) < MAX_FINDINGS and len(excluded) < 2 * MAX_FINDINGS:
        if excluded:
            removed = source.aggregate(
                partial(SegmentAggregator, plan, tuple(excluded))
            ).build_tables()
            remaining = {key: table - removed[key] for key, table in remaining.items()}
        best = max(_find_best_segments(plan, totals, remaining), key=lambda each: each.margin)
        if best.margin <= 0:
            break
        entry = _build_entry(best, source.classes[models[best.model_index].output_index])
        is_redundant = any(_contains_segment(best.segment, earlier) for earlier in excluded)
        is_gated = set(entry["slice"]) in slicings
        if not is_redundant and not is_gated and _exceeds_default_limits(entry, measurement):
            findings["scan"].append(entry)
            listed.append(best.segment)
        excluded.append(best.segment)
    return findings, listed


def _select_pairs(source: BatchSource, plan: SearchPlan) -> list[ColumnSet]:
    """Return all pairs, or for a wide table the pairs of the individually most biased columns."""
    level_counts = np.array([min(column.level_count, MAX_PAIR_LEVELS) for column in plan.columns])

    def count_columns_within_budget(order: Array) -> int:
        sum_counts = np.cumsum(level_counts[order]) ** 2 / 2 * plan.sum_count
        return min(MAX_PAIRED_COLUMNS, int(np.searchsorted(sum_counts, _MAX_PAIR_SUMS)))

    order = np.arange(len(level_counts))
    if count_columns_within_budget(order) < len(order):
        tables = source.aggregate(partial(SegmentAggregator, plan)).build_tables()
        candidates = _find_best_segments(plan, tables, tables)
        order = np.argsort([-round(candidate.margin, 6) for candidate in candidates])
    return list(combinations(sorted(order[: count_columns_within_budget(order)].tolist()), 2))


def _find_best_segments(plan: SearchPlan, totals: Tables, remaining: Tables) -> list[_Candidate]:
    """Return the most significant segment of each column set, among the `remaining` rows."""
    overall, overall_remaining = totals[0,].sum(axis=0), remaining[0,].sum(axis=0)
    rates = [s[RESIDUAL] / s[SENSITIVITY].clip(min=1e-300) for s in (overall, overall_remaining)]
    # The median ignores a bias that one segment causes, and one that excluding a segment causes.
    common_bias = np.median([*rates, np.zeros(len(plan.models))], axis=0)
    candidates = []
    for column_set in plan.column_sets:
        columns = [plan.columns[index] for index in column_set]
        ranges = [
            column.level_ranges[column.level_ranges[:, 1] < level_count - 1]
            for column, level_count in zip(columns, plan.get_shape(column_set), strict=True)
        ]
        remaining_sums = sums = _sum_level_ranges(totals[column_set], ranges)
        if remaining is not totals:
            remaining_sums = _sum_level_ranges(remaining[column_set], ranges)
        z_scores = _compute_z_scores(sums, remaining_sums, overall, common_bias)
        # Bonferroni, with half the error rate for single columns and half for all possible pairs.
        test_count = len(plan.columns) ** len(column_set) / len(column_set) * z_scores.size
        critical_value = ndtri(FAMILYWISE_ERROR_RATE / 4 / test_count) ** 2
        # Rounding makes the simpler of two equal segments win, for any order of summation.
        *indices, model_index = np.unravel_index(np.argmax(z_scores.round(6)), z_scores.shape)
        z = round(float(z_scores[*indices, model_index]), 6)
        segment = [
            (column, tuple(level_ranges[index].tolist()))
            for column, level_ranges, index in zip(columns, ranges, indices, strict=True)
        ]
        margin = z**2 - critical_value
        candidates.append(_Candidate(segment, int(model_index), z, margin, sums[*indices]))
    return candidates


def _sum_level_ranges(table: Array, ranges: list[Array]) -> Array:
    for axis, (first, last) in enumerate(level_ranges.T for level_ranges in ranges):
        table = np.moveaxis(table, axis, 0)
        cumulative = np.concatenate([np.zeros_like(table[:1]), np.cumsum(table, axis=0)])
        table = np.moveaxis(cumulative[last + 1] - cumulative[first], 0, axis)
    return table


def _compute_z_scores(sums: Array, remaining: Array, overall: Array, common_bias: Array) -> Array:
    """Return the minimum z-score of a segment's bias against 0, `common_bias` and other rows."""

    def estimate_variance(group: Array) -> Array:
        # With skewed residuals, each estimate is too low on one tail. Their maximum bounds the
        # false positive rate.
        variance = np.maximum(group[..., EMPIRICAL_VARIANCE], group[..., MODEL_VARIANCE])
        return variance.clip(min=1e-12 * overall[EMPIRICAL_VARIANCE] + 1e-300)

    residual, sign = remaining[..., RESIDUAL], np.sign(remaining[..., RESIDUAL])
    adjusted_residual = residual - common_bias * remaining[..., SENSITIVITY]
    excess = np.minimum(sign * residual, sign * adjusted_residual)
    share = sums[..., SENSITIVITY] / overall[SENSITIVITY].clip(min=1e-300)
    contrast = sign * (sums[..., RESIDUAL] - share * overall[RESIDUAL])
    contrast_variance = (1 - share) ** 2 * estimate_variance(sums)
    contrast_variance += share**2 * estimate_variance(overall - sums)
    z = np.minimum(
        excess / np.sqrt(estimate_variance(remaining)), contrast / np.sqrt(contrast_variance)
    )
    is_testable = (remaining[..., ROWS] >= MIN_ROWS) & (overall[ROWS] - sums[..., ROWS] >= MIN_ROWS)
    return np.where(is_testable[..., None], np.maximum(z, 0), 0)


def _contains_segment(outer: Segment, inner: Segment) -> bool:
    ranges = {column.name: level_range for column, level_range in inner}
    return all(
        column.name in ranges and first <= ranges[column.name][0] <= ranges[column.name][1] <= last
        for column, (first, last) in outer
    )


def _build_entry(candidate: _Candidate, class_name: str | None) -> dict[str, Any]:
    sums, segment = candidate.sums, candidate.segment
    prediction = float(sums[PREDICTION][candidate.model_index] / sums[WEIGHT])
    residual = float(sums[RESIDUAL][candidate.model_index] / sums[WEIGHT])
    return {
        "slice": {column.name: column.format_range(levels) for column, levels in segment},
        "class": class_name,
        "rows": round(sums[ROWS]),
        "weight": float(sums[WEIGHT]),
        "mean_prediction": prediction,
        "mean_label": prediction + residual,
        "bias": -residual,
        "z": candidate.z,
        "periods": [column.name for column, levels in segment if column.is_temporal and levels[0]],
    }


def _exceeds_default_limits(entry: dict[str, Any], measurement: Measurement) -> bool:
    """With enough rows any bias is significant, so the default limits of all rows also apply."""
    family, label = measurement.family, entry["mean_label"]
    limits = family.get_default_limits(
        measurement.metrics.label_variance or 0, measurement.statistics.negative_label_share
    )
    limit = limits["max_bias"] or 0
    if (relative_limit := limits["max_relative_bias"]) is not None:
        scale = min(label, 1 - label) if family.is_probability else label
        limit = min(limit, relative_limit * scale)
    return abs(entry["bias"]) > limit


def _fit_residual_models(source: BatchSource, measurement: Measurement) -> list[ResidualModel]:
    """Return the model of the only output, or those of the most frequent classes."""
    table, config = measurement.table, measurement.config
    is_probability = measurement.family.is_probability
    overall = table.select(table.find_kinds("all"))
    correlations = np.zeros(overall.row_count)
    if config.unit:
        with np.errstate(divide="ignore", invalid="ignore"):
            design_effect = overall["unit_rr"] / overall["mse"] / overall["sum_ww"]
            correlations = estimate_intraclass_correlation(design_effect, overall)
    models = []
    for index in np.argsort(-overall["mean_label"].round(9), kind="stable")[:MAX_SCANNED_CLASSES]:
        class_name, points = overall["class"][index], measurement.calibration_points
        points = points.select(points["class"] == class_name)
        p, y, weight = points["mean_prediction"], points["mean_label"], points["weight"]
        models.append(
            ResidualModel(
                output_index=source.classes.index(class_name),
                odds_ratio=float((weight @ (y * (1 - p)) + 1e-9) / (weight @ (p * (1 - y)) + 1e-9)),
                variance_by_prediction=None
                if is_probability
                else _get_bucket_variances(measurement),
                intraclass_correlation=float(correlations[index]),
                has_frequency_weights=is_probability and config.weight_kind == "count",
            )
        )
    return models


def _get_bucket_variances(measurement: Measurement) -> tuple[Array, Array]:
    """Return the mean prediction, ascending, and the mean squared residual of each bucket."""
    table, bucketing = measurement.table, measurement.config.buckets[0]
    indices = np.flatnonzero((table["kind"] == "bucket") & (table["bucketing"] == bucketing))
    buckets = table.select(indices[np.argsort(table["mean_prediction"][indices])])
    return buckets["mean_prediction"], buckets["sum_wwrr"] / buckets["sum_ww"]
